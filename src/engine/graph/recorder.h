#pragma once

#include <scoria/state.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "engine/graph/adapters.h"
#include "engine/graph/graph.h"

namespace scoria {

struct RecordingOptions {
  DType precision = DType::f32;
  int64_t context_length = 0;
  bool small_run = false;
  std::map<std::string, std::string> settings;  // Hyperparameters chosen with --set.
  bool keeps_gradients = false;                 // The update then copies each, as the optimizer sees it.
  bool stores_wide_in_f16 = false;              // Whether compute_type() is then f32.
  Adapters adapters;
  bool packs_samples = false;  // A row may hold several, and the input `starts` says where.
};

// Collects what the public API records on this thread while it lives. Create it before loading a recipe, whose
// hyperparameters register as it loads.
class Recorder {
 public:
  explicit Recorder(RecordingOptions options = {});
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  static Recorder& current();

  // Refuses a setting that names no hyperparameter or has the wrong type.
  void check_settings() const;
  void record(const std::string& name, const std::function<void()>& body, bool training = true);
  // Records the function that gives all state of one kind its first value.
  void record_initializer(const std::string& name, StateKind kind);
  Program& program() { return program_; }
  void set_context_length(int64_t positions) { options_.context_length = positions; }

  // For use inside record(). An input is declared by its first use.
  Tensor input(const std::string& name, const Dims& shape, DType dtype, const std::vector<AxisRole>& roles = {});
  // The input that numbers a step's micro-batches.
  Tensor micro_batch();
  void output(const std::string& name, Tensor value);
  // While set, reading a parameter gives this function's result.
  void substitute_parameters(Tensor (*substitute)(Param)) { substitute_ = substitute; }
  Params make_params(std::vector<Param> params);

  // The loss, plus what add_loss was given since the last call.
  Tensor with_added_losses(Tensor loss);
  // Records the work that layers have left for the end of a step.
  void end_step();
  void set_phase(int phase) { phase_ = phase; }

  // The rest serves the public API.
  int phase() const { return phase_; }
  void add_loss(const std::string& name, Tensor term);
  // Once for each name, however often it is asked for.
  void at_end_of_step(const std::string& name, std::function<void()> work) { step_end_[name] = std::move(work); }
  const RecordingOptions& options() const { return options_; }
  bool training() const { return training_; }
  Function& function();
  Origin& origin() { return origin_; }
  // A copy, since adding a node moves the others.
  Node node(Tensor tensor) { return function().nodes[tensor.node()]; }
  Tensor add(Node node);
  Tensor handle(NodeId id) const { return {id, function_number_}; }
  int function_number() const { return function_number_; }

  // Between these two, each piece of state that is read has a node that stands for it, as of the loop's turn.
  void enter_loop(Tensor index);
  struct CarriedState {
    int state;
    NodeId in_turn, next;
  };
  // Gives those that were assigned.
  std::vector<CarriedState> leave_loop();
  // Of the loops that are open, from the outermost.
  std::vector<Tensor> loop_indices() const;
  // For what was computed in a loop that has ended.
  void expire(NodeId id) { expired_.insert(id); }
  bool has_expired(NodeId id) const { return expired_.contains(id); }

  bool enter(Site site);
  void leave() { site_active_ = false; }
  // Throws an error that begins with the current source line.
  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) const {
    const std::string place = program_.place_of(origin_);
    refuse("{}{}{}", place, place.empty() ? "" : ": ", fmt::format(text, std::forward<Args>(args)...));
  }

  int intern(const std::string& name);
  const std::string& interned(int id) const { return names_[id]; }

  int declare(const StateInfo& info, Init init);
  int index_of_parameter(const std::string& name) const;
  StateInfo& parameter_named(const std::string& name) { return program_.state[index_of_parameter(name)]; }
  Tensor read(int state);
  Tensor read_parameter(int state);
  // Of what read or assign gave; else kNoState.
  int state_of(Tensor value) const;
  // Of what read_parameter gave; else kNoState.
  int parameter_of(Tensor value) const;
  Tensor assign(Tensor target, Tensor value);

  // By node; kNoNode where the loss does not depend on it.
  const std::vector<NodeId>& gradients_of(Tensor loss);
  // The gradient of `loss` for each parameter that is not frozen, summed over the values that it has had.
  std::vector<Param> parameter_gradients(Tensor loss);
  int count_draw(const std::string& name) { return draws_[name]++; }
  const std::vector<Param>& params(int list) const { return param_lists_[list]; }
  std::set<std::string>& matched_params() { return matched_; }

  // Gives the text that --set chose, or `value`.
  std::string declare_hyper(HyperInfo hyper, Site site);
  // Hyperparameters are made while a module loads, where nothing may throw; check_settings reports this.
  void note_bad_hyper(const std::string& message) { bad_hyper_ = message; }

 private:
  Tensor initial_value(int state);
  NodeId value_at(int state, size_t depth);

  // The function, or an open loop.
  struct Level {
    NodeId index = kNoNode;
    std::map<int, NodeId> first_values, values;  // By state.
  };

  struct Declaration {
    Init init;
    Origin origin;
  };

  RecordingOptions options_;
  Program program_;
  Recorder* outer_;
  std::vector<Declaration> declarations_;
  std::map<std::string, int> state_by_name_;
  std::deque<std::string> names_{""};  // A deque, because recipes hold pointers to the text.
  std::string bad_hyper_;
  Origin origin_;
  bool site_active_ = false;
  std::map<std::string, std::function<void()>> step_end_;

  // Of the function being recorded.
  std::optional<Function> function_;
  int function_number_ = 0;
  bool training_ = true;
  Tensor (*substitute_)(Param) = nullptr;
  int phase_ = 0;
  std::vector<Level> levels_;
  std::set<NodeId> expired_;
  std::vector<Tensor> added_losses_;
  std::map<NodeId, int> state_of_value_, parameter_of_value_;
  std::map<NodeId, std::vector<NodeId>> gradients_;
  std::map<std::string, int> draws_;
  std::deque<std::vector<Param>> param_lists_;
  std::set<std::string> matched_;
};

}  // namespace scoria
