// Cuts a function on one micro-batch into each stage's three actions, and writes out one rank's row of the schedule.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "engine/compiler/parallel/overlap.h"
#include "engine/compiler/parallel/rank_passes.h"
#include "engine/compiler/passes.h"

namespace scoria::inline compiler {
namespace {

// Numbers the actions on one micro-batch, so that each needs only lower ones: forward through the stages, and then for
// each stage from the last, its input gradient and its weight gradient.
class ActionOrder {
 public:
  explicit ActionOrder(int stages) : stages_(stages) {}

  int count() const { return 3 * stages_; }
  int of(int stage, Action::Kind kind) const {
    if (kind == Action::Kind::forward) return stage;
    return stages_ + 2 * (stages_ - 1 - stage) + (kind == Action::Kind::weight_gradient ? 1 : 0);
  }
  int stage(int turn) const { return turn < stages_ ? turn : stages_ - 1 - (turn - stages_) / 2; }
  bool is_weight_gradient(int turn) const { return turn >= stages_ && (turn - stages_) % 2 == 1; }

 private:
  int stages_;
};

constexpr int kAnyTurn = kEveryone;  // It needs no state, so each stage that reads it computes it.

class StageCutter {
 public:
  StageCutter(const Program& program, const Function& function, const Pipeline& pipeline,
              const std::vector<int>& stages, const Membership& members)
      : program_(program),
        function_(function),
        pipeline_(pipeline),
        stages_of_state_(stages),
        members_(members),
        order_(pipeline.stages()),
        out_(function),
        facts_(function.nodes.size()),
        nodes_of_turn_(order_.count()) {
    for (int stage = 0; stage < pipeline.stages(); ++stage) members_of_stages_.push_back(pipeline.rank_of_stage(stage));
  }

  Function run() {
    assign_turns();
    const std::vector<TimedAction> timeline = simulate(pipeline_.schedule, pipeline_.stages(), pipeline_.micro_batches);
    // All ranks follow this one order of actions and transfers, so none can wait for another in a circle.
    for (auto first = timeline.begin(); first != timeline.end();) {
      const auto last =
          std::find_if(first, timeline.end(), [&](const TimedAction& x) { return x.start != first->start; });
      std::vector<Action> own;
      for (auto timed = first; timed != last; ++timed) {
        if (timed->rank == members_.member) own.push_back(timed->action);
      }
      act(own);
      for (; first != last; ++first) transfer(*first);
    }
    std::map<std::string, NodeId> outputs;
    for (const auto& [name, id] : function_.outputs) outputs[name] = share_output(id);
    Function result = out_.finish();
    result.outputs = std::move(outputs);
    result.assignments = std::move(assignments_);
    result.effects = std::move(sends_);
    for (InputInfo& input : result.inputs) {
      if (input.axis_of(AxisRole::batch) == 0) input.shape[0] *= pipeline_.micro_batches;
    }
    return prune(result);
  }

 private:
  struct Facts {
    int turn = kAnyTurn;
    bool varies = false;    // From one micro-batch to the next.
    bool is_sum = false;    // A gradient sum, with or without this micro-batch's term.
    std::set<int> readers;  // Members.
    std::vector<int> assigned;
  };

  const Node& old(NodeId id) const { return function_.nodes[id]; }
  int member_of(NodeId id) const { return members_of_stages_[order_.stage(facts_[id].turn)]; }

  int turn_of(NodeId id) const {
    const Node& node = old(id);
    if (node.is<ops::State>()) return stages_of_state_[node.state()];
    int latest = kAnyTurn;
    for (const NodeId input : node.inputs) latest = std::max(latest, facts_[input].turn);
    if (latest == kAnyTurn || !facts_[id].varies || node.is<ops::Result>()) return latest;
    if (facts_[id].is_sum) {
      const int own = order_.of(stages_of_state_[facts_[id].assigned.at(0)], Action::Kind::weight_gradient);
      return std::max(latest, own);
    }
    const int stage = pipeline_.stage_of_block(node.origin.block);
    return std::max(latest, order_.of(stage, static_cast<Action::Kind>(node.origin.phase)));
  }

  void assign_turns() {
    for (const auto& [state, id] : function_.assignments) {
      if (!program_.state[state].is_gradient_sum)
        refuse("a pipeline cannot run a model whose micro-batches change '{}'", program_.state[state].name);
      facts_[id].assigned.push_back(state);
      facts_[id].is_sum = facts_[id].varies = true;
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = old(id);
      if (node.is<ops::Input>()) {
        const InputInfo& input = function_.inputs[node.as<ops::Input>().index];
        facts_[id].varies = input.axis_of(AxisRole::batch) == 0 || input.counts_micro_batches;
      }
      for (const NodeId input : node.inputs) facts_[id].varies |= facts_[input].varies;
      facts_[id].turn = turn_of(id);
    }
    // No schedule promises a weight gradient before another stage's work, so one that such work needs is not put off.
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      for (const NodeId input : old(id).inputs) {
        int& turn = facts_[input].turn;
        if (turn == kAnyTurn) continue;
        if (order_.is_weight_gradient(turn) && turn != facts_[id].turn) --turn;
        facts_[input].readers.insert(member_of(id));
      }
    }
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (facts_[id].turn != kAnyTurn) nodes_of_turn_[facts_[id].turn].push_back(id);
    }
  }

  NodeId& known(NodeId id, int micro_batch) {
    return values_.try_emplace({id, facts_[id].varies ? micro_batch : 0}, kNoNode).first->second;
  }

  NodeId input_for(NodeId id, int micro_batch) {
    Node node = old(id);
    if (!facts_[id].varies) return out_.add(node);
    if (node.rank() == 0) {
      const NodeId first =
          out_.apply(ScalarOp::multiply, {out_.add(node), out_.constant(node.dtype, pipeline_.micro_batches)});
      return out_.plus(first, micro_batch);
    }
    const int64_t rows = std::exchange(node.shape[0], node.shape[0] * pipeline_.micro_batches);
    return out_.slice(out_.add(node), 0, micro_batch * rows, rows);
  }

  NodeId value(NodeId id, int micro_batch) {
    Node node = old(id);
    if (node.is<ops::State>() && assignments_.contains(node.state())) return assignments_[node.state()];
    if (known(id, micro_batch) != kNoNode) return known(id, micro_batch);
    if (node.is<ops::Input>()) return known(id, micro_batch) = input_for(id, micro_batch);
    for (NodeId& input : node.inputs) input = value(input, micro_batch);
    return known(id, micro_batch) = out_.add(node);
  }

  // None, one, or a forward pass beside a backward one, whose weight gradients come next and so may start early.
  void act(const std::vector<Action>& actions) {
    const auto nodes_of = [&](size_t i, std::optional<Action::Kind> kind = {}) -> std::span<const NodeId> {
      if (i >= actions.size()) return {};
      return nodes_of_turn_[order_.of(actions[i].stage, kind.value_or(actions[i].kind))];
    };
    const auto visit = [&](int line, NodeId id) {
      out_.set_origin(old(id).origin);
      const NodeId result = value(id, actions[line].micro_batch);
      for (const int state : facts_[id].assigned) assignments_[state] = result;
    };
    take_turns(function_, nodes_of(0), nodes_of(1), visit, nodes_of(1, Action::Kind::weight_gradient));
  }

  void transfer(const TimedAction& timed) {
    const int micro_batch = timed.action.micro_batch, from = members_.group.rank(timed.rank);
    for (const NodeId id : nodes_of_turn_[order_.of(timed.action.stage, timed.action.kind)]) {
      if (facts_[id].readers.empty() || (!facts_[id].varies && !sent_once_.insert(id).second)) continue;
      out_.set_origin(old(id).origin);
      for (const int reader : facts_[id].readers) {
        if (reader == timed.rank) continue;
        const int to = members_.group.rank(reader);
        if (timed.rank == members_.member) sends_.push_back(out_.send(value(id, micro_batch), from, to));
        if (reader == members_.member) sends_.push_back(known(id, micro_batch) = out_.receive(old(id), from, to));
      }
    }
  }

  // The rank that has it adds it to the others' zeros.
  NodeId share_output(NodeId id) {
    const Node& node = old(id);
    out_.set_origin(node.origin);
    const bool is_everywhere = facts_[id].turn == kAnyTurn, has_it = is_everywhere || member_of(id) == members_.member;
    std::vector<NodeId> parts;
    parts.reserve(pipeline_.micro_batches);
    for (int i = 0; i < pipeline_.micro_batches; ++i)
      parts.push_back(has_it ? value(id, i) : out_.filled(node.dtype, node.shape, 0));
    NodeId all = node.rank() > 0 ? out_.concat(parts, 0) : parts[0];
    if (node.rank() == 0) {
      for (size_t i = 1; i < parts.size(); ++i) all = out_.sum(all, parts[i]);
      all = out_.apply(ScalarOp::divide, {all, out_.constant(DType::f32, pipeline_.micro_batches)});
    }
    return is_everywhere ? all : out_.collective(CollectiveKind::all_reduce, all, members_.group);
  }

  const Program& program_;
  const Function& function_;
  const Pipeline& pipeline_;
  const std::vector<int>& stages_of_state_;
  const Membership& members_;
  ActionOrder order_;
  RankRewriter out_;
  std::vector<Facts> facts_;
  std::vector<int> members_of_stages_;
  std::vector<std::vector<NodeId>> nodes_of_turn_;
  std::map<std::pair<NodeId, int>, NodeId> values_;
  std::set<NodeId> sent_once_;
  std::map<int, NodeId> assignments_;
  std::vector<NodeId> sends_;  // And receives, which the sender counts on.
};

}  // namespace

std::vector<int> stages_of_state(const Program& program, const Function& micro_step, const Pipeline& pipeline) {
  std::vector<int> stages(program.state.size(), INT32_MAX);
  for (const Node& node : micro_step.nodes) {
    for (const NodeId input : node.inputs) {
      const Node& source = micro_step.nodes[input];
      if (source.is<ops::State>())
        stages[source.state()] = std::min(stages[source.state()], pipeline.stage_of_block(node.origin.block));
    }
  }
  for (size_t i = 0; i < stages.size(); ++i) {
    if (stages[i] == INT32_MAX) stages[i] = program.state[i].kind == StateKind::parameter ? 0 : kEveryone;
    if (program.state[i].parameter >= 0) stages[i] = stages[program.state[i].parameter];
  }
  return stages;
}

Function run_in_stages(const Program& program, const Function& function, const Pipeline& pipeline,
                       const std::vector<int>& stages, const Membership& members) {
  return members.group.size == 1 ? function : StageCutter(program, function, pipeline, stages, members).run();
}

}  // namespace scoria::inline compiler
