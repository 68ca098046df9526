#include <numeric>

#include "base/error.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"
#include "engine/compiler/traffic.h"

namespace scoria::gpu {
namespace {

// The body of epilogue(row, column, product, meanwhile...), where `column` counts vectors.
class EpilogueWriter : Writer {
 public:
  EpilogueWriter(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group)
      : Writer(function, stored, storage, group) {}

  // Empty if the statements can only be taken a lane at a time, and are not.
  std::optional<GeneratedKernel> write(const MatmulOp& op, bool by_lane, size_t skipped) {
    const int64_t vector = std::gcd(op.n, kWidestAccess);
    // Of each statement, from one vector: as many, or one for each pair.
    const int64_t count = vector * group_.statements[1]->elements / group_.statements[0]->elements;
    const Index number =
        Index::variable("Signed(row)", op.batch * op.m) * (op.n / vector) + Index::variable("column", op.n / vector);
    const int lanes = lanes_ = by_lane ? 1 : static_cast<int>(count);
    vector_ = vector;
    is_one_vector_ = count == lanes;
    loop("v", count / lanes, [&](const Index& v) {
      const Index index = number * count + v * lanes + Index::lane(lanes);
      // All is read before anything is written, since a result may overwrite an input.
      std::vector<std::pair<const Statement*, std::string>> results;
      for (const Statement* statement : std::span(group_.statements).subspan(1)) {
        results.emplace_back(statement, result_of(*statement, index));
        if (statement->kind == Statement::Kind::map) remember(statement->target, index, results.back().second);
      }
      for (const auto& [statement, x] : results) {
        if (!is_scratch(statement->writes[0])) store(statement->writes[0], destination(*statement, index), x);
      }
    });
    if (needs_scalar_) return std::nullopt;
    kernel_.source.text = declarations(skipped) + early_part() + (count > lanes ? "  UNROLL\n" : "") + body_;
    return std::move(kernel_);
  }

 private:
  // The table has `skipped` other operands before these.
  std::string declarations(size_t skipped) const {
    std::string text = position_types();
    for (size_t i = 0; i < kernel_.operands.size(); ++i)
      text += fmt::format("  auto* const {} = call.operand<{}>({});\n", operand_name(i), operand_type(i), skipped + i);
    const size_t first_constant = skipped + kernel_.operands.size();
    for (size_t i = 0; i < kernel_.constants.size(); ++i)
      text += fmt::format("  const int {} = call.constant({});\n", constant_name(i), first_constant + i);
    return text;
  }

  std::string load(int buffer, const Index& index) override {
    if (buffer == group_.statements[0]->writes[0])
      return fmt::format("each<{}>([&](Signed l) {{ return product[{}]; }})", lanes_, (index % vector_).text());
    if (is_scratch(buffer)) fail("internal error: an epilogue reads a result out of step");
    return is_one_vector_ ? load_early(buffer, index) : Writer::load(buffer, index);
  }

  int64_t vector_ = 1;
  bool is_one_vector_ = false;
};

}  // namespace

void add_epilogue(UnplacedLaunch& matmul, const Function& function, const std::vector<bool>& stored,
                  const Storage& storage, const Group& group) {
  auto& op = std::get<MatmulOp>(matmul.launch.op);
  const auto write = [&](bool by_lane) {
    return EpilogueWriter(function, stored, storage, group).write(op, by_lane, matmul.operands.size());
  };
  std::optional<GeneratedKernel> kernel = write(/*by_lane=*/false);
  if (!kernel) kernel = write(/*by_lane=*/true);
  op.epilogue = std::move(kernel->source.text);
  op.keeps_product = group.keeps_product;
  matmul.operands.insert(matmul.operands.end(), kernel->operands.begin(), kernel->operands.end());
  matmul.launch.constants = std::move(kernel->constants);
  matmul.launch.name += " with epilogue";
}

std::vector<const Group*> add_row_epilogues(UnplacedLaunch& launch, const Function& function,
                                            const std::vector<bool>& stored, const Storage& storage,
                                            std::span<const Group> groups, int wave) {
  auto* matmul = std::get_if<MatmulOp>(&launch.launch.op);
  auto& epilogues = matmul != nullptr ? matmul->row_epilogues : std::get<AttentionOp>(launch.launch.op).row_epilogues;
  std::vector<int32_t>& constants = launch.launch.constants;
  std::vector<const Group*> left;
  std::vector<size_t> first_operands, first_constants;
  std::vector<int64_t> early_words;
  for (const Group& group : groups) {
    const int entry = (matmul != nullptr ? kProductOperand : kFirstGradientOperand) + group.finished_result;
    const int result = launch.operands[entry].buffer;
    std::optional<RowCode> code = generate_row_code(function, stored, storage, group, result, wave);
    if (!code) {
      left.push_back(&group);
      continue;
    }
    const auto& [source, own_operands, own_constants] = code->kernel;
    epilogues.push_back({.result = entry,
                         .rows = group.rows,
                         .length = storage.buffers[result].elements / group.rows,
                         .team = code->team,
                         .operands = static_cast<int>(own_operands.size()),
                         .text = source.text,
                         .bytes_moved = bytes_moved(function, group, storage, result),
                         .keeps_result = group.keeps_product});
    early_words.push_back(code->early_words);
    first_operands.push_back(launch.operands.size());
    first_constants.push_back(constants.size());
    launch.operands.insert(launch.operands.end(), own_operands.begin(), own_operands.end());
    constants.insert(constants.end(), own_constants.begin(), own_constants.end());
    note_writes(launch, group, storage);
    launch.launch.bytes_moved +=
        epilogues.back().bytes_moved - (group.keeps_product ? 0 : storage.buffers[result].bytes());
  }
  for (size_t i = 0; i < epilogues.size(); ++i) {
    RowEpilogue& epilogue = epilogues[i];
    epilogue.text = fmt::format(
        "row_epilogue<RowShape{{.length = {}, .team = {}, .early_words = {}}}>(call.constant({}), "
        "[&](long own_row, int t, bool has_row, auto* row, auto... meanwhile) INLINED {{\n"
        "  constexpr int kOperands = {}, kConstants = {};\n{}  }})",
        epilogue.length, epilogue.team, early_words[i], launch.operands.size() + constants.size(), first_operands[i],
        launch.operands.size() + first_constants[i], epilogue.text);
    constants.push_back(epilogue.keeps_result ? 1 : 0);
  }
  if (!epilogues.empty()) launch.launch.name += " with row epilogue";
  return left;
}

}  // namespace scoria::gpu
