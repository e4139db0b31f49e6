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

// `text` as the parser takes it: without a byte order mark, and with each escaped surrogate that lacks
// its pair, as JavaScript and Python write them, turned into its three bytes. The result may lie in `spare`.
std::string_view mended(std::string_view text, std::string& spare);

// The start of a handler for the parser's events: it joins the parts in which a token may arrive.
class TokenHandler {
 public:
  using Code = boost::json::error_code;
  using Part = boost::json::string_view;

  static constexpr std::size_t max_object_size = SIZE_MAX;
  static constexpr std::size_t max_array_size = SIZE_MAX;
  static constexpr std::size_t max_key_size = SIZE_MAX;
  static constexpr std::size_t max_string_size = SIZE_MAX;

  static bool on_document_begin(Code& /*code*/) { return true; }
  static bool on_comment_part(Part /*text*/, Code& /*code*/) { return true; }
  static bool on_comment(Part /*text*/, Code& /*code*/) { return true; }
  bool on_key_part(Part text, std::size_t /*size*/, Code& /*code*/) { return gather(text); }
  bool on_string_part(Part text, std::size_t /*size*/, Code& /*code*/) { return gather(text); }
  bool on_number_part(Part text, Code& /*code*/) { return gather(text); }

 protected:
  std::string take_token(Part last) {
    gather(last);
    return std::exchange(token_, {});
  }

 private:
  bool gather(Part text) {
    token_.append(text.data(), text.size());
    return true;
  }

  std::string token_;
};

}  // namespace penstock::json
