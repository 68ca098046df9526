#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/compiler/codegen.h"
#include "engine/compiler/index.h"

namespace scoria::inline compiler {

const char* stored_type(DType dtype);
// In registers, every float is f32, and a boolean is an i32 of all ones or all zeros.
const char* element_type(DType dtype);
std::string total_type(const Node& reduction, int lanes);

// Writes the code that computes a node at an index, a vector at a time. Each kind of kernel adds its own loops.
class ExpressionWriter {
 public:
  virtual ~ExpressionWriter() = default;

 protected:
  ExpressionWriter(const Function& function, const std::vector<bool>& stored, const Storage& storage, bool is_for_gpu)
      : function_(function), stored_(stored), storage_(storage), is_for_gpu_(is_for_gpu) {}

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(body_), text, std::forward<Args>(args)...);
    body_ += '\n';
  }

  template <class Body>
  void loop(const std::string& name, int64_t count, Body body) {
    const auto known_outside = known_;
    line("for (Signed {0} = 0; {0} < {1}; ++{0}) {{", name, count);
    ++depth_;
    body(Index::variable(name, count));
    --depth_;
    line("}}");
    known_ = known_outside;
  }

  template <class T>
  static size_t find_or_add(std::vector<T>& list, const T& item) {
    const size_t position = std::ranges::find(list, item) - list.begin();
    if (position == list.size()) list.push_back(item);
    return position;
  }

  // These give the name of a variable.
  std::string define(const std::string& expression);
  std::string value(NodeId id, const Index& index);
  // Of a statement that is no reduction.
  std::string result_of(const Statement& statement, const Index& index);
  // Where that goes in its target.
  Index destination(const Statement& statement, const Index& index) const;
  // Later reads of the node at this index use the variable.
  void remember(NodeId id, const Index& index, const std::string& name) { known_[{id, lanes_, index.text()}] = name; }

  // How many of a kernel's `rows` hold any that matter. Empty if all do.
  std::string rows_in_use(const Group& group, int64_t rows);

  void store(int buffer, const Index& index, const std::string& x, const std::string& condition = "");
  virtual std::string load(int buffer, const Index& index);
  virtual std::string address(int buffer, const Index& index);
  virtual std::string operand_name(size_t number) const { return fmt::format("p{}", number); }
  virtual std::string constant_name(size_t number) const { return fmt::format("c{}", number); }

  int64_t alignment(const Index& first) const { return is_for_gpu_ ? first.alignment(lanes_) : 1; }
  std::string each_lane(const Index& index, const std::string& scalar) const;

  using Known = std::tuple<NodeId, int, std::string>;  // With the lanes and the index.

  const Function& function_;
  const std::vector<bool>& stored_;
  const Storage& storage_;
  GeneratedKernel kernel_;
  std::string body_;
  int depth_ = 1;
  int lanes_ = 1;
  bool needs_scalar_ = false;  // The statement has an access that cannot be made a vector at a time.
  int open_look_ups_ = 0;      // Above 0, an index may depend on data.
  std::map<Known, std::string> known_;

 private:
  std::string constant(int32_t bits);
  std::string input(const Node& node, size_t which, const Index& index);
  bool takes_half_vectors(const Node& node, const Index& index) const;
  std::string half_vectors(const Node& slice, const Index& index);
  std::string look_up(const Node& node, const Index& of_id, int64_t count, const Index& base, int64_t stride);
  std::string joined(const Node& node, const Index& index);
  std::string compute(NodeId id, const Index& index);

  bool is_for_gpu_;
  int names_ = 0;
};

}  // namespace scoria::inline compiler
