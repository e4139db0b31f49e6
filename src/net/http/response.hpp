#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "penstock/result.hpp"

// Pieces of a response, appended to a buffer.
namespace penstock::http {

inline constexpr std::string_view continue_response = "HTTP/1.1 100 Continue\r\n\r\n";

// Writes the Date header, which it formats only once a second.
class DateHeader {
 public:
  void append_to(std::string& out);

 private:
  std::time_t formatted_at_ = 0;
  std::string line_;
};

std::string_view reason_phrase(int status);
void append_status_line(std::string& out, int status, std::string_view reason);

// Appends the JSON body of an error response.
void append_error(std::string& out, const Error& error);

}  // namespace penstock::http
