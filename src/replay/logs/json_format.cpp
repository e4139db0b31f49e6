#include <boost/json/basic_parser_impl.hpp>

#include "base/json_tokens.hpp"
#include "replay/logs/format.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t max_known_paths = 4096;
constexpr int last_resort_rank = 32;  // No built-in slot has this many fields.

// A nested key goes by its path, joined with dots. Of a list, the first item counts.
class Handler : public json::TokenHandler {
 public:
  Handler(const FieldMap& field_map, std::span<const std::string_view> last_resorts)
      : field_map_(field_map), last_resorts_(last_resorts) {}

  void start(LineFields& fields) {
    fields_ = &fields;
    path_.clear();
    starts_.clear();
    take_token({});
  }

  static bool on_document_end(ErrorCode& /*code*/) { return true; }
  static bool on_array_begin(ErrorCode& /*code*/) { return true; }
  static bool on_array_end(std::size_t /*size*/, ErrorCode& /*code*/) { return true; }
  static bool on_null(ErrorCode& /*code*/) { return true; }

  bool on_object_begin(ErrorCode& /*code*/) {
    path_ += starts_.empty() ? "" : ".";
    starts_.push_back(path_.size());
    return true;
  }

  bool on_object_end(std::size_t /*size*/, ErrorCode& /*code*/) {
    path_.resize(std::max<std::size_t>(starts_.back(), 1) - 1);
    starts_.pop_back();
    return true;
  }

  bool on_key(Text text, std::size_t size, ErrorCode& /*code*/) {
    path_.resize(starts_.back());
    size == text.size() ? path_.append(text.data(), size) : path_ += take_token(text);
    return true;
  }

  bool on_string(Text text, std::size_t size, ErrorCode& /*code*/) {
    return size == text.size() ? offer({text.data(), size}) : offer(take_token(text));
  }
  bool on_int64(std::int64_t /*number*/, Text text, ErrorCode& /*code*/) { return offer(take_token(text)); }
  bool on_uint64(std::uint64_t /*number*/, Text text, ErrorCode& /*code*/) { return offer(take_token(text)); }
  bool on_double(double /*number*/, Text text, ErrorCode& /*code*/) { return offer(take_token(text)); }
  bool on_bool(bool value, ErrorCode& /*code*/) { return offer(value ? "true" : "false"); }

 private:
  bool offer(std::string_view value) {
    if (known_.size() >= max_known_paths) {
      known_.clear();
    }
    const auto found = known_.find(path_);
    const Bindings& bindings = found != known_.end() ? found->second : known_[path_] = bind_path();
    if (!bindings.empty()) {
      fields_->offer(bindings, fields_->keep(value));
    }
    return true;
  }

  [[nodiscard]] Bindings bind_path() const {
    Bindings bindings = field_map_.bind(path_);
    if (std::ranges::find(last_resorts_, path_) != last_resorts_.end()) {
      for (Binding& binding : bindings) {
        if (binding.slot < builtin_slots) {
          binding.rank = static_cast<std::uint8_t>(binding.rank + last_resort_rank);
        }
      }
    }
    return bindings;
  }

  const FieldMap& field_map_;
  std::span<const std::string_view> last_resorts_;
  LineFields* fields_ = nullptr;
  std::string path_;
  std::vector<std::size_t> starts_;  // Of the keys of each open object.
  StringMap<Bindings> known_;
};

class JsonFormat final : public Format {
 public:
  JsonFormat(const FieldMap& field_map, std::span<const std::string_view> last_resorts)
      : parser_(options(), field_map, last_resorts) {}

  Match read(std::string_view line, LineFields& fields) override {
    line = json::sanitize(json_part(line), spare_);
    parser_.reset();
    parser_.handler().start(fields);
    boost::json::error_code code;
    const std::size_t used = parser_.write_some(false, line.data(), line.size(), code);
    return used == line.size() && !code ? Match::entry : Match::none;
  }

 private:
  static boost::json::parse_options options() {
    boost::json::parse_options made;
    made.allow_invalid_utf8 = true;
    return made;
  }

  boost::json::basic_parser<Handler> parser_;
  std::string spare_;
};

}  // namespace

std::unique_ptr<Format> make_json_format(const FieldMap& field_map,
                                         std::span<const std::string_view> last_resorts) {
  return std::make_unique<JsonFormat>(field_map, last_resorts);
}

}  // namespace penstock::replay
