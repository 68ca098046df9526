#include "jinja/template.h"

#include <deque>
#include <map>

#include "base/error.h"
#include "jinja/syntax.h"
#include "jinja/values.h"

namespace scoria::jinja {
namespace {

// A template comes with a downloaded model, so it may not run for ever or overflow the stack.
constexpr int64_t kMostSteps = 20'000'000;
constexpr int kDeepestWork = 1000;

// The library copies a value by recursion.
void require_shallow(const Json& value, int depth) {
  constexpr int kDeepestValue = 200;
  if (depth > kDeepestValue) refuse("a value is nested too deeply");
  if (!value.is_structured()) return;
  for (const Json& item : value) require_shallow(item, depth + 1);
}

class Renderer {
 public:
  explicit Renderer(const Json& variables) : variables_(variables) {}

  Rendered render(const Node& root) {
    try {
      run(root);
    } catch (const Json::exception& error) {
      refuse("line {}: a value is of the wrong type: {}", line_, cause_of(error));
    } catch (const Error& error) {
      refuse("line {}: {}", line_, error.what());
    }
    if (has_lost_place_) out_.generated.clear();
    return std::move(out_);
  }

 private:
  using Kind = Node::Kind;
  using Frame = std::map<std::string, Json>;
  enum class Flow : uint8_t { goes_on, breaks, continues };

  void enter(const Node& node) {
    line_ = node.line;
    if (++steps_ > kMostSteps || ++depth_ > kDeepestWork) refuse("it does not come to an end");
  }

  Flow run(const Node& node) {
    enter(node);
    const Flow flow = run_entered(node);
    --depth_;
    return flow;
  }

  Flow run_entered(const Node& node) {
    switch (node.kind) {
      case Kind::sequence:
        for (const Node& child : node.children) {
          if (const Flow flow = run(child); flow != Flow::goes_on) return flow;
        }
        break;
      case Kind::choice:
        return run(node.children[is_true(value(node.children[0])) ? 1 : 2]);
      case Kind::jump:
        return node.text == "break" ? Flow::breaks : Flow::continues;
      case Kind::loop:
        return run_loop(node);
      case Kind::generation:
        return run_generation(node);
      case Kind::set:
        assign(node, value(node.children[0]));
        break;
      case Kind::macro:
        macros_[node.text] = &node;
        break;
      default: {
        const std::string text = text_of(value(node.children[0]));
        out_.text += text;
        if (out_.text.size() > kLongestText) refuse("its text has grown too long");
      }
    }
    return Flow::goes_on;
  }

  Flow run_generation(const Node& node) {
    const size_t start = out_.text.size();
    has_lost_place_ |= captures_ > 0;
    frames_.emplace_back();
    const Flow flow = run(node.children[0]);
    frames_.pop_back();
    out_.generated.emplace_back(start, out_.text.size());
    return flow;
  }

  Flow run_loop(const Node& node) {
    Json items = Json::array();
    for (Json& item : items_of(value(node.children[0]))) {
      frames_.emplace_back();
      bind(node.names, item);
      if (is_true(value(node.children[1]))) items.push_back(std::move(item));
      frames_.pop_back();
    }
    const int64_t count = std::ssize(items);
    Flow flow = Flow::goes_on;
    for (int64_t i = 0; i < count && flow != Flow::breaks; ++i) {
      Json& loop = frames_.emplace_back()["loop"];
      loop = {{"index", i + 1},        {"index0", i},
              {"revindex", count - i}, {"revindex0", count - i - 1},
              {"first", i == 0},       {"last", i + 1 == count},
              {"length", count}};
      if (i > 0) loop["previtem"] = items[i - 1];
      if (i + 1 < count) loop["nextitem"] = items[i + 1];
      bind(node.names, items[i]);
      flow = run(node.children[2]);
      frames_.pop_back();
    }
    return count == 0 ? run(node.children[3]) : Flow::goes_on;
  }

  void bind(const std::vector<std::string>& names, const Json& given) {
    if (names.size() > 1 && (!given.is_array() || given.size() != names.size()))
      refuse("it cannot unpack a value into {} names", names.size());
    for (size_t i = 0; i < names.size(); ++i) frames_.back()[names[i]] = names.size() > 1 ? given[i] : given;
  }

  // A namespace is shared, so its value is only its number, as a binary one's subtype.
  void assign(const Node& node, const Json& given) {
    require_shallow(given, 0);
    if (node.text.empty()) return bind(node.names, given);
    const Json& target = variable(node.names[0]);
    if (!target.is_binary()) refuse("'{}' is no namespace", node.names[0]);
    namespaces_[target.get_binary().subtype()][node.text] = given;
  }

  const Json& variable(const std::string& name) const {
    static const Json none = undefined(), function = true;
    for (size_t i = frames_.size(); i-- > 0;) {
      // A macro sees its own frames and the outermost.
      if ((i == 0 || i >= first_frame_) && frames_[i].contains(name)) return frames_[i].at(name);
    }
    if (variables_.contains(name)) return variables_[name];
    return macros_.contains(name) || name == "strftime_now" || name == "raise_exception" ? function : none;
  }

  // Does not copy a whole conversation to read a part of it. `held` keeps what is no variable.
  const Json& locate(const Node& node, Json& held) {
    if (node.kind == Kind::name) return variable(node.text);
    if (node.kind != Kind::item) return held = value(node);
    const Json key = value(node.children[1]);
    const Json* whole = &locate(node.children[0], held);
    if (whole->is_discarded()) refuse("it takes {} of a value that is not defined", quoted(key));
    if (whole->is_string() && key.is_number_integer()) return held = item_at(*whole, key.get<int64_t>());
    if (whole->is_binary()) whole = &namespaces_[whole->get_binary().subtype()];
    const Json* found = find_item(*whole, key);
    return found != nullptr ? *found : held = undefined();
  }

  std::string captured(const Node& body) {
    std::string outer = std::exchange(out_.text, "");
    ++captures_;
    run(body);
    --captures_;
    return std::exchange(out_.text, std::move(outer));
  }

  Arguments arguments_of(const Node& node, size_t first) {
    Arguments arguments;
    const size_t plain = node.children.size() - node.names.size();
    for (size_t i = first; i < plain; ++i) arguments.plain.push_back(value(node.children[i]));
    for (size_t i = plain; i < node.children.size(); ++i) {
      Json given = value(node.children[i]);
      arguments.named.update(node.names[i - plain].empty() ? given : Json{{node.names[i - plain], given}});
    }
    return arguments;
  }

  Json call(const Node& node) {
    const Arguments arguments = arguments_of(node, 0);
    if (node.text == "namespace") {
      namespaces_.push_back(call_function("dict", arguments));
      return Json::binary({0}, namespaces_.size() - 1);
    }
    if (!macros_.contains(node.text)) return call_function(node.text, arguments);
    const Node& macro = *macros_.at(node.text);
    const size_t outer = std::exchange(first_frame_, frames_.size());
    frames_.emplace_back();
    for (size_t i = 0; i < macro.names.size(); ++i)
      bind({macro.names[i]}, arguments.get(i, macro.names[i].c_str(), value(macro.children[i])));
    std::string text = captured(macro.children.back());
    frames_.pop_back();
    first_frame_ = outer;
    return text;
  }

  Json operate(const Node& node) {
    Json left = value(node.children[0]);
    if (node.text == "not") return !is_true(left);
    if (node.text != "and" && node.text != "or") return combined(node.text, left, value(node.children[1]));
    return is_true(left) == (node.text == "or") ? left : value(node.children[1]);
  }

  Json value(const Node& node) {
    enter(node);
    Json result = value_entered(node);
    --depth_;
    return result;
  }

  Json value_entered(const Node& node) {
    Json held;
    switch (node.kind) {
      case Kind::name:
      case Kind::item:
        return locate(node, held);
      case Kind::list:
        return arguments_of(node, 0).plain;
      case Kind::dict:
        held = Json::object();
        for (size_t i = 0; i < node.children.size(); i += 2)
          held[text_of(value(node.children[i]))] = value(node.children[i + 1]);
        return held;
      case Kind::slice: {
        const std::vector<Json> parts = arguments_of(node, 0).plain;
        return sliced(parts[0], parts[1], parts[2], parts[3]);
      }
      case Kind::call:
        return call(node);
      case Kind::method:
      case Kind::filter:
      case Kind::test: {
        const Arguments arguments = arguments_of(node, 1);
        const Json& x = locate(node.children[0], held);
        if (node.kind == Kind::test) return passes_test(node.text, x, arguments);
        return (node.kind == Kind::filter ? apply_filter : call_method)(node.text, x, arguments);
      }
      case Kind::operation:
        return operate(node);
      case Kind::choice:
        return value(node.children[is_true(value(node.children[0])) ? 1 : 2]);
      case Kind::sequence:
        return captured(node);
      default:
        return node.value;
    }
  }

  const Json& variables_;
  std::deque<Frame> frames_{1};
  std::deque<Json> namespaces_;
  std::map<std::string, const Node*> macros_;
  Rendered out_;
  size_t first_frame_ = 0;
  int64_t steps_ = 0;
  int line_ = 0, depth_ = 0, captures_ = 0;
  bool has_lost_place_ = false;
};

}  // namespace

Template::Template(std::string_view source) : root_(std::make_shared<Node>(parse(source))) {}

Rendered Template::render(const Json& variables) const { return Renderer(variables).render(*root_); }

}  // namespace scoria::jinja
