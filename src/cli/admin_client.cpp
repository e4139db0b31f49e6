#include "cli/admin_client.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>

#include "net/http/parser.hpp"
#include "net/stream.hpp"

namespace penstock::cli {
namespace {

using http::Step;

constexpr Micros timeout = std::chrono::seconds{30};
constexpr std::size_t max_answer_bytes = 64 << 20;

class Exchange final : private net::Stream::Events {
 public:
  Exchange(net::Loop& loop, const net::Endpoint& address, const net::TlsContext* tls,
           const std::string& request)
      : stream_(loop, *this, address, timeout, tls, http::max_head_bytes) {
    stream_.output() = request;
    stream_.flush();
  }

  [[nodiscard]] bool is_over() const { return parser.is_done() || failure; }

  http::ResponseParser parser;
  std::string body;
  std::optional<std::string> failure;

 private:
  void on_input() override {
    std::string_view input = stream_.input();
    const std::size_t held = input.size();
    Step step = has_head_ ? Step::done : parser.read_head(input);
    has_head_ = step == Step::done;
    step = has_head_ ? parser.read_body(input, body) : step;
    stream_.consume(held - input.size());
    if (step == Step::failed || body.size() > max_answer_bytes ||
        (step == Step::need_more && stream_.ended())) {
      failure = "it gave no usable answer";
    }
  }

  void on_close(const net::CloseReason& why) override { failure = why.text; }

  net::Stream stream_;
  bool has_head_ = false;
};

}  // namespace

Result<boost::json::object> ask_admin(const AdminPort& port, const std::string& target,
                                      const std::string& body) {
  std::optional<net::TlsContext> tls;
  if (port.tls) {
    Result<net::TlsContext> loaded = net::TlsContext::load(net::TlsContext::Role::client, *port.tls);
    if (!loaded) {
      return loaded.error();
    }
    tls = *std::move(loaded);
  }
  net::Loop loop;
  Exchange exchange(
      loop, port.address, tls ? &*tls : nullptr,
      fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nX-Penstock-Token: {}\r\nContent-Length: {}\r\n\r\n{}",
                  body.empty() ? "GET" : "POST", target, port.token, body.size(), body));
  loop.run_until([&] { return exchange.is_over(); }, Monotonic::now() + timeout);
  boost::json::error_code code;
  boost::json::value answer = boost::json::parse(exchange.body, code);
  if (!exchange.parser.is_done() || !answer.is_object()) {
    return Error{
        "unreachable",
        fmt::format("cannot ask the admin port at {}: {}; start penstock serve, or give --admin",
                    port.address.to_string(), exchange.failure.value_or("it gave no usable answer"))};
  }
  const int status = exchange.parser.head().status;
  if (status == 200) {
    return std::move(answer.get_object());
  }
  const boost::json::value& message = answer.get_object()["message"];
  if (status == 401) {
    return Error{"unauthorized",
                 "the admin token is missing or wrong; set PENSTOCK_ADMIN_TOKEN, or give -c FILE"};
  }
  return Error{"refused",
               message.is_string() ? std::string(message.get_string()) : fmt::format("status {}", status)};
}

}  // namespace penstock::cli
