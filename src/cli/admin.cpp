#include "cli/admin.hpp"

#include <fmt/core.h>

#include <boost/json/array.hpp>
#include <boost/json/serialize.hpp>

#include "base/text.hpp"
#include "cli/admin_client.hpp"
#include "cli/table.hpp"
#include "config/config.hpp"

namespace penstock::cli {
namespace {

using boost::json::object;
using boost::json::value;

Result<AdminPort> port_of(const AdminArguments& arguments) {
  const Result<config::Listener> listener =
      config::load_admin_listener(arguments.file, arguments.address, arguments.token);
  if (!listener) {
    return listener.error();
  }
  if (!listener->address) {
    return Error{"bad_config", "the admin port is off; turn it on under listen.admin"};
  }
  AdminPort port{.address = listener->address.value_or(net::Endpoint{}), .token = listener->token};
  if (port.address.host == "0.0.0.0" || port.address.host == "::") {
    port.address.host = "localhost";
  }
  if (arguments.tls || listener->tls || !arguments.tls_files.ca_file.empty() ||
      !arguments.tls_files.cert_file.empty()) {
    port.tls = arguments.tls_files;
  }
  return port;
}

// `NAME=VALUE` words as an object.
Result<object> pairs_of(const std::vector<std::string>& words, std::string_view example) {
  object pairs;
  for (std::string_view word : words) {
    if (word.find('=') == std::string_view::npos) {
      return Error{"bad_request", fmt::format("{} has no value; write it like {}", quote(word), example)};
    }
    const std::string_view name = take_until(word, '=');
    if (!pairs.emplace(name, word).second) {
      return Error{"bad_request", fmt::format("{} is given twice; give it once", quote(name))};
    }
  }
  return pairs;
}

Result<object> body_of(const AdminArguments& arguments) {
  using Words = std::vector<std::string>;
  object body;
  if (arguments.attributes.empty() && !arguments.id) {
    return Error{"bad_request", "say whom this is for, like tenant=acme, or global"};
  }
  const Result<object> attributes =
      pairs_of(arguments.attributes == Words{"global"} ? Words() : arguments.attributes, "tenant=acme");
  const bool unlimited = arguments.numbers == Words{"unlimited"};
  const Result<object> numbers = pairs_of(unlimited ? Words() : arguments.numbers, "minute=500/min");
  if (!attributes || !numbers) {
    return attributes ? numbers.error() : attributes.error();
  }
  body["attributes"] = *attributes;
  if (!arguments.numbers.empty()) {
    body["limits"] = unlimited ? value("unlimited") : value(*numbers);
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

std::string text_at(const value& item, std::string_view pointer) {
  boost::json::error_code code;
  const value* const found = item.find_pointer(pointer, code);
  if (found == nullptr || found->is_null()) {
    return "";
  }
  return found->is_string() ? printable(found->get_string()) : serialize(*found);
}

std::span<const value> items_at(const object& answer, std::string_view name) {
  const value* const list = answer.if_contains(name);
  return list != nullptr && list->is_array() ? std::span(list->get_array().data(), list->get_array().size())
                                             : std::span<const value>();
}

std::string escaped(std::string_view text) {
  std::string out;
  append_percent_encoded(out, text, [](char c) { return !is_letter(c) && !is_digit(c); });
  return out;
}

Result<object> list_overrides(const AdminPort& port, const AdminArguments& arguments) {
  boost::json::array all;
  for (std::string after;;) {
    Result<object> page = ask_admin(port,
                                    fmt::format("/v1/overrides?policy={}&after={}",
                                                escaped(arguments.policy.value_or("")), escaped(after)),
                                    "");
    if (!page) {
      return page;
    }
    const std::span<const value> items = items_at(*page, "overrides");
    all.insert(all.end(), items.begin(), items.end());
    if (!(*page)["next"].is_string()) {
      return object{{"overrides", std::move(all)}};
    }
    after = (*page)["next"].get_string();
  }
}

std::string explanation(const object& answer) {
  std::vector<Row> rows{
      {"POLICY", "LIMIT", "SUBJECT", "RATE", "USED", "LEFT", "MORE IN", "NUMBERS FROM", "BLOCKED"}};
  for (const value& line : items_at(answer, "limits")) {
    const auto at = [&](std::string_view pointer) { return text_at(line, pointer); };
    const auto labelled = [&](std::string_view label, std::string_view pointer) {
      return at(pointer).empty() ? "" : std::string(label) + at(pointer);
    };
    const std::int64_t wait_ms = parse_digits(at("/reset_after_ms")).value_or(0);
    const std::string source = at("/source/kind");
    rows.push_back({at("/policy") + (at("/shadow") == "true" ? " (shadow)" : ""), at("/name"), at("/subject"),
                    at("/rate"), at("/used") + labelled(" of ", "/limit"), at("/remaining"),
                    wait_ms == 0 ? "" : with_commas((wait_ms + 999) / 1000) + " s",
                    source == "base" ? "the limit"
                                     : source + " override when " + at("/source/when") +
                                           labelled(", until ", "/source/until"),
                    labelled("until ", "/block/until") + labelled(", by the ", "/block/by") +
                        labelled(": ", "/block/note")});
  }
  return format_table(rows);
}

std::string report(const std::string& command, const object& answer) {
  std::string text;
  for (const value& line : items_at(answer, "limits")) {
    text += fmt::format("{} {}/{} for {}{}\n", command == "reset" ? "Reset" : "Lifted the block of",
                        text_at(line, "/policy"), text_at(line, "/name"), text_at(line, "/subject"),
                        text_at(line, "/had_state") == "false" ? ", which was unused" : "");
  }
  std::vector<Row> rows{{"POLICY", "LIMIT", "SUBJECT", "SET TO", "UNTIL", "NOTE"}};
  for (const value& entry : items_at(answer, "overrides")) {
    const auto at = [&](std::string_view pointer) { return text_at(entry, pointer); };
    rows.push_back({at("/policy"), at("/limit"), at("/subject"),
                    (at("/kind") == "block" ? "blocked" : at("/numbers")) +
                        (at("/in_effect") == "false" ? " (no effect)" : ""),
                    at("/until"), at("/note")});
  }
  if (rows.size() > 1) {
    return text + (command == "remove" || command == "unblock" ? "Removed:\n" : "") + format_table(rows);
  }
  if (text.empty()) {
    return command == "list" ? "There are no live overrides." : "There was nothing to remove.";
  }
  return text;
}

}  // namespace

Result<std::string> administer(const AdminArguments& arguments) {
  const std::string& command = arguments.command;
  const Result<AdminPort> port = port_of(arguments);
  const Result<object> body = command == "list" ? object() : body_of(arguments);
  if (!port || !body) {
    return port ? body.error() : port.error();
  }
  std::string path = command == "set" ? "overrides" : command;
  path = command == "remove" ? "overrides/remove" : path;
  const Result<object> answer = command == "list" ? list_overrides(*port, arguments)
                                                  : ask_admin(*port, "/v1/" + path, serialize(*body));
  if (!answer) {
    return answer.error();
  }
  if (arguments.json) {
    return serialize(*answer);
  }
  return command == "explain" ? explanation(*answer) : report(command, *answer);
}

}  // namespace penstock::cli
