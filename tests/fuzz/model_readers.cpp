// What lies in a published model's or dataset's folder.
#include "data/chat.h"
#include "data/dataset_files.h"
#include "data/records.h"
#include "fuzz/readers.h"
#include "interop/huggingface/model_files.h"
#include "interop/huggingface/quantized.h"
#include "train/stored_tensors.h"

namespace scoria::fuzz {
namespace {

std::string model_file(const Path& name) { return project_file("tests/interop/torchtitan" / name); }

// Puts the other files of a small model beside it.
Path in_model_folder(const Path& file) {
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json"}) {
    if (file.filename() != name) write_file(file.parent_path() / name, model_file(Path("llama/model") / name), false);
  }
  return file.parent_path();
}

void render_template(const Path& file) {
  static const Json variables = parse_json(R"({"messages": [{"role": "system", "content": "Be brief."},
{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}], "add_generation_prompt": true,
"tools": [{"name": "f", "parameters": {"a": 1}}], "bos_token": "<s>", "eos_token": "</s>"})");
  const jinja::Rendered rendered = jinja::Template(read_file(file)).render(variables);
  for (const auto& [first, end] : rendered.generated)
    ensure(first <= end && end <= rendered.text.size(), "a span lies outside the text");
}

void read_conversations(const Path& file) {
  static const Tokenizer tokenizer =
      with_template(Tokenizer::load(Path(SCORIA_SOURCE_DIR) / "tests/interop/torchtitan/llama/model"),
                    project_file("examples/chat.jinja"));
  ChatTemplate chat(tokenizer);
  for_each_record(file, [&](const Json& record) {
    const ChatSample sample = chat.sample(conversation_in(record), 256);
    ensure(sample.is_learnt.empty() || sample.is_learnt.size() == sample.ids.size(), "the marks do not fit the tokens");
    return true;
  });
}

void read_card(const Path& file) {
  make_directories(file.parent_path() / "data");
  for (const char* name : {"data/train-0.jsonl", "data/test-0.jsonl"})
    write_file(file.parent_path() / name, "{\"text\": \"a\"}\n", false);
  dataset_files(file.parent_path(), {});
}

void read_index(const Path& file) {
  write_file(file.parent_path() / "part.safetensors", model_file("families/gpt2.adapters.safetensors"), false);
  StoredTensors(file.parent_path()).names();
}

void widen_quantized(const Path& file) {
  StoredTensors tensors(file);
  huggingface::decode_quantized({.fp8_block = {4, 8}}, std::make_shared<StoredTensors>(file), tensors);
  for (const std::string& name : tensors.names()) bytes_of(tensors.source(name, DType::f32));
}

}  // namespace

std::vector<Reader> model_readers() {
  const std::string tensor =
      StoredTensors(Path(SCORIA_SOURCE_DIR) / "tests/interop/torchtitan/families/gpt2.adapters.safetensors").names()[0];
  return {{"chat-template",
           "chat.jinja",
           {project_file("examples/chat.jinja"), model_file("families/chat.jinja"),
            "{% set n = namespace(a=[1, 2.5]) %}{% macro f(x, y=2) %}{{ x * y ~ 'a' * 3 }}{% endmacro %}\n"
            "{% for m in messages[1:][::-1] if m.role != 'x' %}{{ f(loop.index0 // 1 % 2 ** 2) }}\n"
            "{{ m['content'].split(' ', 1)[-1].strip() | upper | replace('A', 'b') | indent(2) }}{% endfor %}\n"
            "{{ tools | map(attribute='name') | list | tojson(indent=2) }}{{ range(1, 9, 2) | join(',') | int }}\n"
            "{% generation %}{{ n.a | length - 1 if n.a is defined else strftime_now('%Y') }}{% endgeneration %}"},
           render_template},
          {"conversations",
           "chat.jsonl",
           {model_file("families/chat.jsonl"), R"({"instruction": "a", "input": "b", "output": "c"})",
            R"({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}], "tools": "[]"})"},
           read_conversations},
          {"tokenizer-config", "tokenizer_config.json",
           with_published({model_file("llama/model/tokenizer_config.json")}, "torchtitan", "tokenizer_config.json"),
           [](const Path& file) { template_text_of(Tokenizer::load(in_model_folder(file))); }},
          {"generation-config",
           "generation_config.json",
           {model_file("llama/model/generation_config.json")},
           [](const Path& file) { huggingface::ModelSettings(in_model_folder(file)).end_tokens(); }},
          {"weights-index",
           "model.safetensors.index.json",
           {to_text({{"weight_map", {{tensor, "part.safetensors"}}}})},
           read_index},
          {"quantized", "model.safetensors", {model_file("mixtures/quantized.safetensors")}, widen_quantized},
          {"dataset-card",
           "README.md",
           {"---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: data/train-*\n  - "
            "split: test\n    path: [data/test-*]\n---\nText\n"},
           read_card}};
}

}  // namespace scoria::fuzz
