#include "interop/onnx/export.h"

#include "base/console.h"
#include "base/environment.h"
#include "base/module.h"
#include "base/outputs.h"
#include "base/text.h"

namespace scoria::onnx {
namespace {

namespace fs = std::filesystem;

constexpr const char *kGraphFile = "model.onnx", *kWeightsFile = "model.onnx.data";
// A runtime can map weights that begin at a page. Small ones stay in the graph, where shape inference can read them.
constexpr int64_t kPage = 4096, kPieceBytes = 16 << 20;

void write_weights(const FreeModel& model, const StoredTensors& tensors, const Path& path, WriteRequest& request) {
  AtomicFile file(path);
  for (const auto& [name, state] : model.weights) {
    if (tensors.shape_of(state.name) != state.shape) {
      refuse("{}: '{}' has the shape {}, but the model needs {}", tensors.first_file().path().string(), state.name,
             to_string(tensors.shape_of(state.name)), to_string(state.shape));
    }
    const TensorSource source = tensors.source(state.name, state.dtype);
    Initializer& weight = request.initializers.emplace_back(Initializer{{name, state.dtype, state.shape}});
    if (state.bytes() < kPage) {
      weight.data = bytes_of(source);
      continue;
    }
    weight.offset = round_up(static_cast<int64_t>(file.size()), kPage);
    file.write(std::string(weight.offset - file.size(), '\0'));
    for (int64_t start = 0; start < state.bytes(); start += kPieceBytes) {
      std::string piece(std::min(kPieceBytes, state.bytes() - start), '\0');
      source.read(piece.data(), std::ssize(piece), start);
      file.write(piece);
    }
  }
  file.commit();
}

}  // namespace

Outcome export_model(const Source& source, const StoredTensors& tensors, const Path& folder, const std::string& role,
                     const std::function<void(const Path&)>& add_files) {
  const FreeModel model = with_free_axes(source);
  const TemporaryDirectory draft(folder);
  if (add_files) add_files(draft.path());
  // The graph comes last, so that an interrupted export has none for other weights.
  std::vector<Path> files;
  for (const auto& entry : fs::directory_iterator(draft.path())) {
    if (!entry.path().filename().string().starts_with('.')) files.push_back(folder / entry.path().filename());
  }
  std::ranges::sort(files);
  files.insert(files.end(), {folder / kWeightsFile, folder / kGraphFile});
  for (const Path& file : files) require_replaceable(file, role);

  WriteRequest request{draft / kGraphFile, kWeightsFile, model.text, model.constants, source.metadata};
  write_weights(model, tensors, draft / kWeightsFile, request);
  decltype(&scoria_write_onnx) write = nullptr;
  Module(module_directory() / "onnx_library.so").bind(write, "scoria_write_onnx");
  write(request);
  if (!request.error.empty()) fail("{}: {}", files.back().string(), request.error);
  fs::remove(files.back());
  std::string text;
  for (const Path& file : files) {
    remember_output(draft / file.filename(), role);
    fs::rename(draft / file.filename(), file);
    text += file.string() + "\n";
  }
  if (source.positions > 0 && !model.has_free_positions)
    note("this model takes rows of exactly {}; fill a shorter one up at its end", count_of(source.positions, "token"));
  for (const std::string& line : model.signature) text += line + "\n";
  return {text,
          to_text({{"files", std::vector<std::string>(files.begin(), files.end())}, {"signature", model.signature}})};
}

Outcome export_language_model(const text::StoredModel& model, const Path& folder, const std::string& role) {
  const auto record = [&](int64_t rows, int64_t positions) {
    return text::record_logits(*model.recipe, model.settings, {rows, positions});
  };
  const Source source{
      record, model.settings.seq_len, {"logits"}, {{"context", std::to_string(model.settings.seq_len)}}};
  return export_model(source, *model.tensors, folder, role,
                      [&](const Path& draft) { model.tokenizer.export_to(draft); });
}

}  // namespace scoria::onnx
