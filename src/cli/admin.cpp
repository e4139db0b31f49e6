// The commands that go to a running server's admin port.

#include <boost/json/array.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/admin_output.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "frontends/admin/given_attributes.hpp"
#include "net/http/parser.hpp"
#include "net/stream.hpp"

namespace penstock::cli {
namespace {

using boost::json::object;
using boost::json::value;
using http::Step;

constexpr Micros timeout = std::chrono::seconds{30};
constexpr std::size_t max_answer_bytes = 64 << 20;

struct AdminPort {
  net::Endpoint address;
  std::string token{};
  std::optional<net::TlsOptions> tls{};
};

// One HTTP request and its response, on a connection of its own.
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

// Sends one request to the admin API: a POST, or a GET if `body` is empty. An answer other than 200 is an
// error.
Result<object> ask_admin(const AdminPort& port, const std::string& target, const std::string& body) {
  std::optional<net::TlsContext> tls;
  if (port.tls) {
    ASSIGN_OR_RETURN(tls, net::TlsContext::load(net::TlsContext::Role::client, *port.tls));
  }
  net::Loop loop;
  Exchange exchange(
      loop, port.address, tls ? &*tls : nullptr,
      fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nX-Penstock-Token: {}\r\nContent-Length: {}\r\n\r\n{}",
                  body.empty() ? "GET" : "POST", target, port.token, body.size(), body));
  loop.run_until([&] { return exchange.is_over(); }, Monotonic::now() + timeout);
  boost::json::error_code code;
  value answer = boost::json::parse(exchange.body, code);
  if (!exchange.parser.is_done() || !answer.is_object()) {
    return make_error("unreachable",
                      "cannot ask the admin port at {}: {}; start penstock serve, or give --admin",
                      port.address.to_string(), exchange.failure.value_or("it gave no usable answer"));
  }
  const int status = exchange.parser.head().status;
  if (status == 200) {
    return std::move(answer.get_object());
  }
  const value& message = answer.get_object()["message"];
  if (status == 401) {
    return Error{"unauthorized",
                 "the admin token is missing or wrong; set PENSTOCK_ADMIN_TOKEN, or for the unnamed token "
                 "give -c FILE"};
  }
  if (status == 404) {
    return make_error("not_found", "{} is not an admin port; give --admin the address of listen.admin",
                      port.address.to_string());
  }
  return Error{"refused",
               message.is_string() ? std::string(message.get_string()) : fmt::format("status {}", status)};
}

Result<AdminPort> port_of(const AdminArguments& arguments) {
  ASSIGN_OR_RETURN(const config::Listener listener,
                   config::load_admin_listener(arguments.file, arguments.address, arguments.token));
  if (!listener.address) {
    return Error{"bad_config", "the admin port is off; turn it on under listen.admin"};
  }
  AdminPort port{.address = *listener.address, .token = listener.token};
  if (port.address.host == "0.0.0.0" || port.address.host == "::") {
    port.address.host = "localhost";
  }
  if (arguments.tls || listener.tls || !arguments.tls_files.ca_file.empty() ||
      !arguments.tls_files.cert_file.empty()) {
    port.tls = arguments.tls_files;
  }
  return port;
}

// Turns `NAME=VALUE` words into an object.
Result<object> pairs_of(const std::vector<std::string>& words, std::string_view example) {
  object pairs;
  for (std::string_view word : words) {
    if (word.find('=') == std::string_view::npos) {
      return make_error("bad_request", "{} has no value; write it like {}", quote(word), example);
    }
    const std::string_view name = take_until(word, '=');
    if (!pairs.emplace(name, word).second) {
      return make_error("bad_request", "{} is given twice; give it once", quote(name));
    }
  }
  return pairs;
}

// Base64 only ends in `=`, and so is no pair.
bool is_pair(std::string_view word) {
  const std::size_t sign = word.find('=');
  return sign != std::string_view::npos && word.find_first_not_of('=', sign) != std::string_view::npos;
}

// Whether a NAME=VALUE word is more likely a subject that was pasted from Penstock's output.
bool looks_pasted(std::string_view word) {
  take_until(word, '=');
  return server::admin::is_hash(word) || word.find('=', word.find(',')) != std::string_view::npos;
}

std::optional<Error> add_whom(const AdminArguments& arguments, object& body) {
  const std::vector<std::string>& words = arguments.attributes;
  const bool is_global = words.size() == 1 && words.front() == "global";
  if (arguments.subject) {
    body["subject"] = *arguments.subject;
  } else if (arguments.command == "explain" && words.size() == 1 && !is_global && !is_pair(words.front())) {
    body["query"] =
        words.front();  // Only `explain` takes a bare value, since a change must not rest on a guess.
  } else {
    ASSIGN_OR_RETURN(body["attributes"],
                     pairs_of(is_global ? std::vector<std::string>() : words, "tenant=acme"));
  }
  if (std::ranges::any_of(words, looks_pasted)) {
    print(stderr,
          "warning: values are taken literally; to give a hash, or a subject as Penstock shows it, use "
          "--subject");
  }
  return std::nullopt;
}

Result<object> body_of(const AdminArguments& arguments) {
  using Words = std::vector<std::string>;
  object body;
  if (arguments.attributes.empty() && !arguments.id && !arguments.subject) {
    return Error{"bad_request", "say whom this is for, like tenant=acme, or global"};
  }
  RETURN_IF_ERROR(add_whom(arguments, body));
  if (arguments.numbers == Words{"unlimited"}) {
    body["limits"] = "unlimited";
  } else if (!arguments.numbers.empty()) {
    ASSIGN_OR_RETURN(body["limits"], pairs_of(arguments.numbers, "minute=500/min"));
  }
  for (const auto& [name, given] :
       {std::pair{"policy", &arguments.policy}, std::pair{"limit", &arguments.limit},
        std::pair{"id", &arguments.id}, std::pair{"for", &arguments.length},
        std::pair{"note", &arguments.note}}) {
    if (given->has_value()) {
      body[name] = given->value_or("");
    }
  }
  return body;
}

std::string escaped(std::string_view text) {
  std::string out;
  append_percent_encoded(out, text, [](char c) { return !is_letter(c) && !is_digit(c); });
  return out;
}

Result<object> list_overrides(const AdminPort& port, const AdminArguments& arguments) {
  boost::json::array all;
  for (std::string after;;) {
    const std::string target = fmt::format("/v1/overrides?policy={}&after={}",
                                           escaped(arguments.policy.value_or("")), escaped(after));
    ASSIGN_OR_RETURN(object page, ask_admin(port, target, ""));
    const std::span<const value> items = items_at(page, "overrides");
    all.insert(all.end(), items.begin(), items.end());
    if (!page["next"].is_string()) {
      return object{{"overrides", std::move(all)}};
    }
    after = page["next"].get_string();
  }
}

Result<std::string> run_command(const AdminArguments& arguments) {
  const std::string& command = arguments.command;
  ASSIGN_OR_RETURN(const AdminPort port, port_of(arguments));
  if (command == "list") {
    ASSIGN_OR_RETURN(const object list, list_overrides(port, arguments));
    return arguments.json ? serialize(list) : format_changes(command, list);
  }
  ASSIGN_OR_RETURN(const object body, body_of(arguments));
  std::string path = command == "set" ? "overrides" : command;
  path = command == "remove" ? "overrides/remove" : path;

  // These commands are meant to free a subject, so they also say what still holds it.
  const bool compares = !arguments.json && (command == "reset" || command == "unblock" || command == "set");
  object selection = body;
  for (const std::string_view field : {"limits", "for", "note"}) {
    selection.erase(field);
  }
  const auto explain = [&] {
    return compares ? ask_admin(port, "/v1/explain", serialize(selection)) : Result<object>(Error{});
  };
  const Result<object> before = explain();
  ASSIGN_OR_RETURN(const object answer, ask_admin(port, "/v1/" + path, serialize(body)));
  if (arguments.json) {
    return serialize(answer);
  }
  if (command == "explain") {
    return format_explanation(answer);
  }
  const std::string text = format_changes(command, answer);
  const Result<object> after = explain();
  std::string notes = before && after ? describe_what_remains(command, *before, *after) : "";
  if (command == "unblock" && items_at(answer, "limits").empty() && items_at(answer, "overrides").empty()) {
    notes += after ? describe_unreached(*after) : "note: " + after.error().message;
  }
  return notes.empty() ? text : fmt::format("{}\n\n{}", trim(text), notes);
}

}  // namespace

int admin(const AdminArguments& arguments) {
  const Result<std::string> text = run_command(arguments);
  if (!text) {
    return fail(text.error().message);
  }
  print(stdout, trim(*text));
  return finish_output();
}

}  // namespace penstock::cli
