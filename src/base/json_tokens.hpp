#pragma once

#include <boost/json/error.hpp>
#include <boost/json/string_view.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// What Boost.JSON's parser leaves to its callers.
namespace penstock::json {

// The digits of a JSON number that is whole, however it is written: 5, 5.0 or 0.5e1.
std::optional<std::string> whole_digits(std::string_view number);

// Drops a byte order mark, and turns each unpaired surrogate escape (JavaScript and Python write them) into
// its three bytes. The result may borrow from `spare`.
std::string_view sanitize(std::string_view text, std::string& spare);

// A base for the parser's event handlers. It joins tokens that arrive in parts.
class TokenHandler {
 public:
  using ErrorCode = boost::json::error_code;
  using Text = boost::json::string_view;

  static constexpr std::size_t max_object_size = SIZE_MAX;
  static constexpr std::size_t max_array_size = SIZE_MAX;
  static constexpr std::size_t max_key_size = SIZE_MAX;
  static constexpr std::size_t max_string_size = SIZE_MAX;

  static bool on_document_begin(ErrorCode& /*code*/) { return true; }
  static bool on_comment_part(Text /*text*/, ErrorCode& /*code*/) { return true; }
  static bool on_comment(Text /*text*/, ErrorCode& /*code*/) { return true; }
  bool on_key_part(Text text, std::size_t /*size*/, ErrorCode& /*code*/) { return gather(text); }
  bool on_string_part(Text text, std::size_t /*size*/, ErrorCode& /*code*/) { return gather(text); }
  bool on_number_part(Text text, ErrorCode& /*code*/) { return gather(text); }

 protected:
  std::string take_token(Text last) {
    gather(last);
    return std::exchange(token_, {});
  }

 private:
  bool gather(Text text) {
    token_.append(text.data(), text.size());
    return true;
  }

  std::string token_;
};

}  // namespace penstock::json
