// Kernels for a GPU. A team of threads takes each row. A short row is written out as straight-line code, in which
// results pass from statement to statement in registers; otherwise they pass through memory, behind a barrier.
#include "engine/compiler/gpu/codegen.h"

#include <bit>
#include <numeric>

#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMostUnrolled = kTeamElements / kThreads / kWidestAccess;
// Sums up to this length are not worth sharing among threads.
constexpr int64_t kShortSum = 16;
// A loop is unrolled to at most this length, to keep more loads in flight. A longer one would spill.
constexpr int64_t kUnrolledLines = 32;

// What one attempt at writing a kernel has found for the next.
struct Hazards {
  std::set<const Statement*> scalar, after_barrier;
  std::set<int> in_memory;  // Row scratch that is read from another thread's share.

  size_t count() const { return scalar.size() + after_barrier.size() + in_memory.size(); }
};

// A group without reductions whose statements read each other only in step can be cut into rows anywhere.
int64_t choose_rows(const Group& group, const Storage& storage) {
  const int64_t elements = group.statements[0]->elements;
  std::set<int> written;
  for (const Statement* statement : group.statements) written.insert(statement->writes[0]);
  const bool is_free = std::ranges::all_of(group.statements, [&](const Statement* statement) {
    return statement->kind != Statement::Kind::reduce && statement->elements == elements &&
           std::ranges::all_of(statement->reads, [&](const auto& read) {
             const int buffer = storage.buffer_of[read.first];
             return !written.contains(buffer) ||
                    (read.second == elements && storage.buffers[buffer].elements == elements);
           });
  });
  return is_free && (group.statements.size() == 1 || group.rows == elements)
             ? elements / std::gcd(elements, kWidestAccess)
             : group.rows;
}

class TeamWriter : Writer {
 public:
  TeamWriter(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group,
             int wave, Hazards& hazards, int held_result = kNoBuffer)
      : Writer(function, stored, storage, group),
        hazards_(hazards),
        held_result_(held_result),
        rows_(is_epilogue() ? group.rows : choose_rows(group, storage)),
        team_(std::min<int64_t>(choose_team(wave), is_epilogue() ? wave : kThreads)),
        threads_(std::clamp<int64_t>(power_of_two_from(rows_ * team_), wave, kThreads)),
        row_(Index::variable("r", rows_)) {}

  GeneratedKernel write() {
    const int64_t teams = threads_ / team_;
    if (const std::string used = rows_in_use(group_, rows_); !used.empty())
      line("if (long(call.group) * {} >= {}) return;", teams, used);
    // Threads beyond the end repeat the last row, so that all of them reach every barrier.
    line("const Signed own_row = Signed(call.group) * {} + thread_index() / {}, t = thread_index() % {};", teams, team_,
         team_);
    line("const Signed r = {};", rows_ % teams == 0 ? "own_row" : fmt::format("min<Signed>(own_row, {})", rows_ - 1));
    if (rows_ % teams != 0) has_row_ = fmt::format("own_row < {}", rows_);
    for (const Statement* statement : group_.statements) write_statement(*statement);
    const std::string first_constant = fmt::format("  constexpr int kConstants = {};\n", kernel_.operands.size());
    kernel_.source = make_kernel("teams.h", position_types() + first_constant + body_, ceil_div(rows_, teams),
                                 static_cast<int>(threads_), kernel_.operands.size() + kernel_.constants.size());
    return std::move(kernel_);
  }

  std::optional<RowCode> write_epilogue() {
    has_row_ = "has_row";
    for (const Statement* statement : group_.statements) write_statement(*statement);
    if (has_barrier_) return std::nullopt;
    kernel_.source.text = position_types() + "  const Signed r = Signed(own_row);\n" + early_part() + body_;
    return RowCode{std::move(kernel_), static_cast<int>(team_), early_words_};
  }

 private:
  bool is_epilogue() const { return held_result_ != kNoBuffer; }

  std::string address(int buffer, const Index& index) override {
    if (buffer != held_result_) return Writer::address(buffer, index);
    return "row + " + (index % (storage_.buffers[buffer].elements / rows_)).text();
  }

  // A thread's part of a row.
  struct Share {
    Index offset;
    std::string is_inside;  // Empty if it always is. A thread beyond the end repeats the last vector.
  };

  // The table is read at each use. Read at the start, a long one would not fit AMD's scalar registers.
  std::string operand_name(size_t number) const override {
    return fmt::format("call.operand<{}>({}{})", operand_type(number), is_epilogue() ? "kOperands + " : "", number);
  }
  std::string constant_name(size_t number) const override {
    return fmt::format("call.constant(kConstants + {})", number);
  }

  template <class Body>
  void unrolled_loop(int64_t most_copies, const std::string& name, int64_t count, Body body) {
    const size_t start = body_.size();
    loop(name, count, body);
    const std::string_view text = std::string_view(body_).substr(start);
    const bool holds_loop = text.find("_Pragma") != std::string_view::npos;
    const int64_t fitting = holds_loop ? 1 : kUnrolledLines / std::ranges::count(text, '\n');
    // Asked for copies that do not divide the count, clang can unroll the whole loop.
    const int64_t copies = std::gcd(count, std::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 1, most_copies)));
    body_.insert(start, fmt::format("{:{}}_Pragma(\"unroll {}\")\n", "", 2 * depth_, copies));
  }

  static std::string both(const std::string& a, const std::string& b) {
    return a.empty() || b.empty() ? a + b : a + " && " + b;
  }

  int lanes_for(const Statement& statement, int64_t length) const {
    return hazards_.scalar.contains(&statement) ? 1 : static_cast<int>(std::gcd(length, kWidestAccess));
  }

  ReductionExtents extents_of(const Statement& statement) const {
    return reduction_extents(function_.nodes[statement.target], function_.nodes[statement.value]);
  }

  // Each thread then makes whole results.
  bool is_serial(const Statement& statement) const {
    const auto [outer, length, inner] = extents_of(statement);
    return inner > 1 ||
           (length <= kShortSum && !std::has_single_bit(static_cast<uint64_t>(length / lanes_for(statement, length))));
  }

  int64_t vectors_in_row(const Statement& statement) const {
    const int64_t length = statement.elements / rows_;
    if (statement.kind != Statement::Kind::reduce) return length / lanes_for(statement, length);
    const ReductionExtents sum = extents_of(statement);
    return is_serial(statement) ? length / sum.length / lanes_for(statement, sum.inner)
                                : length / lanes_for(statement, sum.length);
  }

  int64_t choose_team(int wave) const {
    int64_t vectors = 1;
    for (const Statement* statement : group_.statements) vectors = std::max(vectors, vectors_in_row(*statement));
    int64_t team = std::min(power_of_two_from(vectors), kThreads);
    // A smaller team leaves fewer threads idle, and one within a wave needs no barrier.
    while (team > 8 && vectors % team != 0 && vectors <= team / 2 * kMostUnrolled) team /= 2;
    return team > wave && vectors <= 2 * int64_t{wave} ? wave : team;
  }

  template <class Visit>
  void for_own_vectors(int64_t vectors, Visit visit) {
    const int64_t rounds = ceil_div(vectors, team_);
    const auto visit_round = [&](const Index& round, bool is_whole) {
      const Index v = round * team_ + Index::variable("t", team_);
      const Index clamped = Index::variable(fmt::format("min<Signed>({}, {})", v.text(), vectors - 1), vectors);
      visit(Share{(is_whole ? v : clamped) * lanes_ + Index::lane(lanes_),
                  is_whole ? "" : fmt::format("{} < {}", v.text(), vectors)});
    };
    if (rounds > kMostUnrolled)
      return unrolled_loop(2, "v", rounds, [&](const Index& round) { visit_round(round, vectors % team_ == 0); });
    // A round's number is a variable to the index, which would fold a constant into the operand.
    for (int64_t round = 0; round < rounds; ++round)
      visit_round(Index::variable(std::to_string(round), round + 1), (round + 1) * team_ <= vectors);
  }

  void write_statement(const Statement& statement) {
    statement_ = &statement;
    needs_scalar_ = false;
    if (hazards_.after_barrier.contains(&statement)) barrier();
    if (statement.kind == Statement::Kind::reduce) {
      is_serial(statement) ? write_serial_reduction(statement) : write_shared_reduction(statement);
    } else {
      write_map(statement);
    }
    if (needs_scalar_) hazards_.scalar.insert(&statement);
    if (!is_scratch(statement.writes[0])) written_.insert(memory_of(statement.writes[0]));
  }

  void write_map(const Statement& statement) {
    const int64_t length = statement.elements / rows_;
    lanes_ = lanes_for(statement, length);
    const auto write_at = [&](const Index& index, const std::string& condition) {
      const std::string x = result_of(statement, index);
      // If the row is one vector, every thread of the team reads it, and may go on to use what it made of it.
      if (length == lanes_ && team_ > 1 && loaded_.contains(memory_of(statement.writes[0]))) barrier();
      finish(statement, destination(statement, index), x, condition);
    };
    if (length == 1) return write_at(row_, team_ > 1 ? "t == 0" : "");
    // In step with itself, a thread reads only what it goes on to write.
    std::set<std::string> own;
    for_own_vectors(length / lanes_, [&](const Share& share) {
      own.insert(access_key(row_ * length + share.offset));
      write_at(row_ * length + share.offset, share.is_inside);
    });
    if (statement.kind == Statement::Kind::piece) own.clear();
    wait_for_readers(statement, own);
  }

  void write_serial_reduction(const Statement& statement) {
    const auto [outer, length, inner] = extents_of(statement);
    const int64_t results = outer / rows_ * inner;
    lanes_ = lanes_for(statement, inner);
    for_own_vectors(results / lanes_, [&](const Share& share) {
      const Index result = row_ * results + share.offset;
      const std::string total = new_total(statement, lanes_);
      unrolled_loop(4, "k", length, [&](const Index& k) {
        line("{}.add({});", total, value(statement.value, (result / inner * length + k) * inner + result % inner));
      });
      finish(statement, result, define(total + ".value"), share.is_inside);
    });
    wait_for_readers(statement, {});
  }

  void write_shared_reduction(const Statement& statement) {
    const auto [outer, length, inner] = extents_of(statement);
    const int lanes = lanes_for(statement, length);
    const int64_t results = outer / rows_, vectors = length / lanes;
    // Neighbouring threads, as many as `sharers`, combine their totals, and all of them get the result.
    const auto conclude = [&](const std::string& wide, int64_t sharers, const Index& result,
                              const std::string& is_inside) {
      const std::string total = new_total(statement, 1);
      line("{}.add_to({});", wide, total);
      if (sharers > 1) line("share_in_team<{}>({});", sharers, total);
      lanes_ = 1;
      finish(statement, result, define(total + ".value"),
             both(is_inside, sharers > 1 ? fmt::format("t % {} == 0", sharers) : ""));
      lanes_ = lanes;
    };
    const auto sum_with_whole_team = [&](const Index& result) {
      const std::string wide = new_total(statement, lanes);
      for_own_vectors(vectors, [&](const Share& share) {
        const std::string x = value(statement.value, result * length + share.offset);
        line("{}{}.add({});", share.is_inside.empty() ? "" : "if (" + share.is_inside + ") ", wide, x);
      });
      conclude(wide, team_, result, "");
    };
    lanes_ = lanes;
    if (results == 1) {
      sum_with_whole_team(row_);
    } else if (team_ % vectors != 0) {
      loop("o", results, [&](const Index& o) { sum_with_whole_team(row_ * results + o); });
    } else {
      for_own_vectors(results * vectors, [&](const Share& share) {
        const Index index = row_ * (results * length) + share.offset;
        const std::string x = value(statement.value, index), wide = new_total(statement, lanes);
        line("{}.add({});", wide, x);
        conclude(wide, vectors, index / length, share.is_inside);
      });
    }
    wait_for_readers(statement, {});
  }

  std::string new_total(const Statement& statement, int lanes) {
    line("{} total{};", total_type(function_.nodes[statement.target], lanes), totals_);
    return fmt::format("total{}", totals_++);
  }

  void finish(const Statement& statement, const Index& index, const std::string& x, const std::string& condition) {
    if (statement.kind != Statement::Kind::piece) remember(statement.target, index, x);
    if (!is_scratch(statement.writes[0])) store(statement.writes[0], index, x, both(has_row_, condition));
  }

  int memory_of(int buffer) const {
    return storage_.buffers[buffer].overwrites >= 0 ? storage_.buffers[buffer].overwrites : buffer;
  }
  std::string access_key(const Index& index) const { return fmt::format("{} {}", lanes_, index.text()); }

  std::string load(int buffer, const Index& index) override {
    if (is_scratch(buffer)) hazards_.in_memory.insert(buffer);
    if (written_.contains(memory_of(buffer))) hazards_.after_barrier.insert(statement_);
    loaded_[memory_of(buffer)].insert(access_key(index));
    const bool can_be_early = is_epilogue() && depth_ == 1 && buffer != held_result_ && !is_scratch(buffer) &&
                              !written_.contains(memory_of(buffer));
    return can_be_early ? load_early(buffer, index) : Writer::load(buffer, index);
  }

  // A statement must not overwrite what another thread has yet to read.
  void wait_for_readers(const Statement& statement, const std::set<std::string>& own) {
    const auto reads = loaded_.find(memory_of(statement.writes[0]));
    if (reads != loaded_.end() && !std::ranges::includes(own, reads->second)) hazards_.after_barrier.insert(&statement);
  }

  void barrier() {
    if (team_ > 1) line("global_barrier();");
    has_barrier_ |= team_ > 1;
    written_.clear();
    loaded_.clear();
  }

  Hazards& hazards_;
  const int held_result_;
  const int64_t rows_, team_, threads_;
  const Index row_;
  std::string has_row_;
  const Statement* statement_ = nullptr;
  int totals_ = 0;
  bool has_barrier_ = false;
  // Since the last barrier, by the buffer that owns the memory.
  std::set<int> written_;
  std::map<int, std::set<std::string>> loaded_;
};

}  // namespace

GeneratedKernel generate_kernel(const Function& function, const std::vector<bool>& stored, Storage& storage,
                                const Group& group, int wave) {
  Hazards hazards;
  while (true) {
    Hazards found = hazards;
    GeneratedKernel kernel = TeamWriter(function, stored, storage, group, wave, found).write();
    if (found.count() == hazards.count()) return kernel;
    // Other lanes change which results stay in registers, and one barrier may make the later ones needless.
    if (found.scalar != hazards.scalar) {
      hazards = {.scalar = found.scalar};
    } else if (!found.in_memory.empty()) {
      for (const int buffer : found.in_memory) storage.buffers[buffer].kind = Buffer::Kind::workspace;
    } else {
      hazards.after_barrier.insert(*std::ranges::find_if(group.statements, [&](const Statement* statement) {
        return found.after_barrier.contains(statement) && !hazards.after_barrier.contains(statement);
      }));
    }
  }
}

std::optional<RowCode> generate_row_code(const Function& function, const std::vector<bool>& stored,
                                         const Storage& storage, const Group& group, int result, int wave) {
  for (Hazards hazards;;) {
    Hazards found = hazards;
    std::optional<RowCode> code = TeamWriter(function, stored, storage, group, wave, found, result).write_epilogue();
    if (found.scalar == hazards.scalar) return found.count() == hazards.count() ? code : std::nullopt;
    hazards = {.scalar = found.scalar};
  }
}

KernelSource make_kernel(std::string_view header, const std::string& body, int64_t groups, int threads, size_t entries,
                         const std::string& order) {
  return {.text = fmt::format("  const Call call = CALL({}, {}{});\n{}", groups, entries,
                              order.empty() ? "" : ", " + order, body),
          .rows = groups,
          .threads = threads,
          .header = header};
}

}  // namespace scoria::gpu
