#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <new>
#include <sstream>
#include <utility>

#include "base/text.hpp"
#include "base/wide_text.hpp"
#include "config/yaml.hpp"

namespace penstock::config {
namespace {

Place place_of(const YAML::Mark& mark) { return {std::max(mark.line, 0) + 1, std::max(mark.column, 0) + 1}; }

Place place_at(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  return {static_cast<int>(std::ranges::count(before, '\n')) + 1,
          static_cast<int>(offset - (before.rfind('\n') + 1)) + 1};
}

// Normalizes the text for yaml-cpp, and rejects what it would misread.
void normalize_text(std::string& text) {
  if (const WideDecoder decode = wide_decoder_for(text)) {
    std::string encoded = std::exchange(text, {});
    if (!decode(encoded, text) || !encoded.empty()) {
      throw ConfigError(place_at(text, std::min(text.find("\ufffd"), text.size())),
                        "this is damaged UTF-16 or UTF-32; save the file as UTF-8");
    }
  }
  // yaml-cpp's offsets leave out a byte order mark.
  if (constexpr std::string_view bom = "\ufeff"; text.starts_with(bom)) {
    text.erase(0, bom.size());
  }
  text = with_line_feeds(std::move(text));
  if (const std::size_t nul = text.find('\0'); nul != std::string::npos) {
    throw ConfigError(place_at(text, nul), "the file holds a NUL byte; save it as UTF-8 text");
  }
}

std::string remedy_at(std::string_view text, Place place) {
  std::string_view previous;
  for (int line = 1; line < place.line; ++line) {
    previous = take_until(text, '\n');
  }
  const std::string_view line = take_until(text, '\n');
  if (line.starts_with("```")) {
    return "remove the ``` lines that were copied with the text";
  }
  if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    return "indent with spaces, not tabs";
  }
  if (line.find("\u00a0") != std::string_view::npos) {
    return "replace the line's no-break spaces with plain ones";
  }
  // A no-break space hides the colon before it, which yaml-cpp notices only on the next line.
  if (previous.find(":\u00a0") != std::string_view::npos) {
    return "replace the no-break space after the colon on the line above with a plain one";
  }
  return "check the indentation and the brackets, and quote any value that holds { } [ ] : # or starts with "
         "*";
}

struct TooDeep : ConfigError {
  explicit TooDeep(Place where)
      : ConfigError(where, fmt::format("the file nests too deeply; use {} levels at most", max_yaml_depth)) {}
};

[[noreturn]] void fail_size(Place place) {
  throw ConfigError(
      place, fmt::format("with any aliases written out, the file passes {} values or {} MiB; make it smaller",
                         with_commas(max_yaml_nodes), max_yaml_bytes >> 20));
}

// Returns where the comment or quotation at `at` ends, or else `at`. It does not know block scalars.
std::size_t skip_text(std::string_view text, std::size_t at) {
  const char first = text[at];
  if ((first != '#' && first != '"' && first != '\'') ||
      (at > 0 && std::string_view(" \t\n[{,:").find(text[at - 1]) == std::string_view::npos)) {
    return at;
  }
  for (++at; at < text.size() && text[at] != (first == '#' ? '\n' : first); ++at) {
    at += first == '"' && text[at] == '\\' ? 1U : 0U;
  }
  return at;
}

// Returns the text before the 4096th open bracket, or nothing.
std::string_view prefix_before_bracket_limit(std::string_view text) {
  std::size_t open = 0;
  std::size_t commas = 0;
  for (std::size_t at = 0; at < text.size(); at = skip_text(text, at) + 1) {
    if ((text[at] == '[' || text[at] == '{') && ++open == 4096) {
      return text.substr(0, at);
    }
    if (text[at] == ',' && open > 0 && ++commas > max_yaml_nodes) {
      fail_size(place_at(text, at));
    }
    open -= (text[at] == ']' || text[at] == '}') && open > 0 ? 1U : 0U;
  }
  return {};
}

// True for "5" and "100/1", but not for a word such as "tier1".
bool ends_in_number(std::string_view text) {
  const std::size_t last_other = text.find_last_not_of("0123456789");
  return !text.empty() && is_digit(text.back()) &&
         (last_other == std::string_view::npos || !is_letter(text[last_other]));
}

}  // namespace

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, std::vector<std::unique_ptr<Node>>& nodes)
      : text_(text), nodes_(nodes) {}

  [[nodiscard]] const Node* root() { return root_ != nullptr ? root_ : &make(Node::Kind::null, {}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node& node = make(Node::Kind::null, mark);
    // yaml-cpp puts a missing value at the next token, which may be lines away.
    if (!open_.empty() && open_.back().node->kind_ == Node::Kind::map &&
        open_.back().node->items_.size() % 2 == 1) {
      node.place_ = open_.back().node->items_.back()->place_;
    }
    finish(node, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw ConfigError(place_of(mark), "an alias stands inside its own anchor; move it out");
    }
    attach(*found->second, place_of(mark));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node& node = make(Node::Kind::scalar, mark);
    if (!is_utf8(value)) {
      node.fail("this value is not UTF-8; save the file as UTF-8");
    }
    node.text_ = value;
    node.bytes_ = value.size();
    const std::size_t next =
        text_.find_first_not_of(" \t", static_cast<std::size_t>(mark.pos) + value.size());
    node.is_bare_word_ = tag == "?" && (next == std::string_view::npos || text_[next] != ':');
    finish(node, anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::list, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::map, mark, anchor);
  }
  void OnMapEnd() override {
    rejoin_thousands(*open_.back().node);
    build_entries(*open_.back().node);
    close();
  }

 private:
  struct OpenNode {
    Node* node;
    YAML::anchor_t anchor;
  };

  Node& make(Node::Kind kind, const YAML::Mark& mark) {
    Node& node = *nodes_.emplace_back(std::make_unique<Node>());
    node.kind_ = kind;
    node.place_ = place_of(mark);
    check_size(nodes_.size(), 0, node.place_);
    return node;
  }

  static void check_size(std::size_t nodes, std::size_t bytes, Place place) {
    if (nodes > max_yaml_nodes || bytes > max_yaml_bytes) {
      fail_size(place);
    }
  }

  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() == max_yaml_depth) {
      throw TooDeep(place_of(mark));
    }
    open_.push_back({.node = &make(kind, mark), .anchor = anchor});
    open_.back().node->height_ = 1;
  }

  void close() {
    const OpenNode closed = open_.back();
    open_.pop_back();
    finish(*closed.node, closed.anchor);
  }

  void finish(const Node& node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      anchors_[anchor] = &node;
    }
    attach(node, node.place_);
  }

  void attach(const Node& node, Place place) {
    if (!open_.empty()) {
      Node& parent = *open_.back().node;
      if (open_.size() + node.height_ > max_yaml_depth) {
        throw TooDeep(place);
      }
      parent.items_.push_back(&node);
      parent.height_ = std::max(parent.height_, static_cast<std::uint8_t>(node.height_ + 1));
      parent.nodes_ += node.nodes_;
      parent.bytes_ += node.bytes_;
      check_size(parent.nodes_, parent.bytes_, place);
    } else if (node.kind_ != Node::Kind::null) {
      if (root_ != nullptr) {
        throw ConfigError(place, "a second YAML document starts here; remove the '---' before it");
      }
      root_ = &node;
    }
  }

  // YAML reads `{rate: 5,000/day}` as `rate: 5` and a key `000/day` with no value. Where only a comma
  // lies between such digits, this puts the number together again.
  void rejoin_thousands(Node& map) {
    constexpr std::size_t longest_number = 32;
    std::vector<const Node*> kept;
    for (std::size_t i = 0; i + 1 < map.items_.size(); i += 2) {
      const Node& key = *map.items_[i];
      const Node* const before = kept.empty() ? nullptr : kept.back();
      if (before != nullptr && map.items_[i + 1]->kind_ == Node::Kind::null && key.is_bare_word_ &&
          !key.text_.empty() && is_digit(key.text_.front()) && before->text_.size() < longest_number &&
          ends_in_number(before->text_) && key.place_.line == before->place_.line &&
          key.place_.column > before->place_.column) {
        Node& joined = *nodes_.emplace_back(std::make_unique<Node>(*before));
        joined.text_ += "," + key.text_;
        kept.back() = &joined;
      } else {
        kept.insert(kept.end(), {&key, map.items_[i + 1]});
      }
    }
    map.items_ = std::move(kept);
  }

  // Turns a map's alternating keys and values into entries. Its own keys beat merged ones.
  static void build_entries(Node& map) {
    const std::vector<const Node*> items = std::exchange(map.items_, {});
    std::map<std::string_view, Place> seen;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const Node& key = *items[i];
      if (key.kind_ != Node::Kind::scalar) {
        key.fail("this key is not a name; quote any value that holds { } [ ] or is called null");
      }
      if (const auto [first, added] = seen.emplace(key.text_, key.place_); !added) {
        key.fail(fmt::format("key {} is repeated, first on line {}; keep one", quote(key.text_),
                             first->second.line));
      }
    }
    for (std::size_t i = 0; i < items.size(); i += 2) {
      if (items[i]->text_ != "<<") {
        map.entries_.push_back({.key = items[i], .value = items[i + 1]});
        continue;
      }
      for (const Node* source : items[i + 1]->items("what << merges")) {
        for (const Node::Entry& entry : source->entries("what << merges")) {
          if (seen.emplace(entry.key->text_, entry.key->place_).second) {
            map.entries_.push_back(entry);
          }
        }
      }
    }
  }

  std::string_view text_;
  std::vector<std::unique_ptr<Node>>& nodes_;
  std::vector<OpenNode> open_;
  std::map<YAML::anchor_t, const Node*> anchors_;
  const Node* root_ = nullptr;
};

namespace {

const Node* parse(const std::string& text, std::vector<std::unique_ptr<Node>>& nodes) {
  std::istringstream stream(text);
  TreeBuilder builder(text, nodes);
  try {
    YAML::Parser parser(stream);
    // yaml-cpp finds empty documents without end at a stray comma.
    constexpr int max_documents = 16;
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == max_documents) {
        throw ConfigError(nodes.back()->place(), "this is not YAML; look for a stray comma or '---'");
      }
    }
  } catch (const YAML::Exception& error) {
    const Place place = place_of(error.mark);
    throw ConfigError(place,
                      fmt::format("this is not YAML: {}; {}", quote(error.msg), remedy_at(text, place)));
  }
  return builder.root();
}

// yaml-cpp buffers everything after an open bracket before reporting it.
void refuse_endless_brackets(std::string_view text) {
  const std::string start(prefix_before_bracket_limit(text));
  std::vector<std::unique_ptr<Node>> nodes;
  try {
    parse(start, nodes);
  } catch (const TooDeep&) {
    throw;
  } catch (const ConfigError&) {  // NOLINT(bugprone-empty-catch): cutting the text short may have caused it.
  }
}

}  // namespace

Document::Document(std::string text) {
  try {
    normalize_text(text);
    refuse_endless_brackets(text);
    root_ = parse(text, nodes_);
  } catch (const std::bad_alloc&) {
    const Place place = nodes_.empty() ? Place{} : nodes_.back()->place();
    nodes_.clear();
    throw ConfigError(place,
                      "memory ran out while reading the file; make it smaller, or allow the process more");
  }
}

}  // namespace penstock::config
