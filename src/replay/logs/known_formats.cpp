#include "replay/logs/known_formats.hpp"

#include "base/text.hpp"
#include "frontends/json/read.hpp"
#include "identity/json_field.hpp"
#include "replay/logs/times.hpp"

namespace penstock::replay {
namespace {

struct JsonWriter {
  std::string_view name;
  std::string_view marker;  // A field that only this program writes.
};

constexpr std::array<JsonWriter, 8> json_writers{{
    {"caddy", "request.uri"},
    {"traefik", "RequestPath"},
    {"traefik", "ClientHost"},
    {"envoy_json", "response_flags"},
    {"envoy_json", "downstream_remote_address"},
    {"cloudflare", "EdgeStartTimestamp"},
    {"cloudflare", "ClientRequestURI"},
    {"cloudflare", "RayID"},
}};

constexpr std::array<Wrapper, 5> wrappers{{
    {"log", "stream"},                    // Docker's json-file driver, and Fluent Bit on Kubernetes
    {"log", "container_id"},              // Docker's fluentd driver, and FireLens
    {"MESSAGE", "__REALTIME_TIMESTAMP"},  // journalctl -o json
    {"message", "ingestionTime"},         // An event of CloudWatch Logs
    {"@message", "@timestamp"},           // A result of CloudWatch Logs Insights
}};

bool has_field(std::string_view object, std::string_view path) {
  // Every line of an unknown log gets here many times, and most need no parsing.
  if (std::string_view parents = path; object.find(take_last(parents, '.')) == std::string_view::npos) {
    return false;
  }
  const identity::JsonField found = identity::find_json_field(object, path, false);
  return found.not_scalar || !found.values.empty();
}

bool is_no_number(std::string_view value) { return !parse_digits(value); }

}  // namespace

std::span<const TextFormat> text_formats() {
  // A combined line with more fields can have the shape of Envoy's, with its size in place of the flags.
  static const std::vector<ValueRule> envoy_rules{{"start_time", starts_as_iso_time},
                                                  {"response_flags", is_no_number}};
  static const std::vector<TextFormat> formats{
      // Envoy's default format has no peer address, so the client comes from X-Forwarded-For.
      {.name = "envoy",
       .layouts =
           {R"([$start_time] "$request" $status $response_flags $bytes_received $bytes_sent $duration )"
            R"($upstream_service_time "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" )"
            R"("$host" "$upstream_host")"},
       .rules = envoy_rules},
      {.name = "istio",
       .layouts =
           {R"([$start_time] "$request" $status $response_flags $response_code_details )"
            R"($connection_termination_details "$upstream_transport_failure_reason" $bytes_received )"
            R"($bytes_sent $duration $upstream_service_time "$http_x_forwarded_for" "$http_user_agent" )"
            R"("$http_x_request_id" "$host" "$upstream_host" $upstream_cluster $upstream_local_address )"
            R"($downstream_local_address $downstream_remote_address $requested_server_name)"},
       .rules = envoy_rules},
      // `option httplog` and `option httpslog`, with no, one or two blocks of captured headers.
      {.name = "haproxy",
       .layouts = {R"($remote_addr:$remote_port [$time] $frontend $backend $timers $status $bytes_sent )"
                   R"($request_cookie $response_cookie $termination_state $connections $queues "$request")",
                   R"($remote_addr:$remote_port [$time] $frontend $backend $timers $status $bytes_sent )"
                   R"($request_cookie $response_cookie $termination_state $connections $queues )"
                   R"({$captured_headers} {$captured_response_headers} "$request")",
                   R"($remote_addr:$remote_port [$time] $frontend $backend $timers $status $bytes_sent )"
                   R"($request_cookie $response_cookie $termination_state $connections $queues )"
                   R"({$captured_headers} "$request")"}},
      {.name = "alb",
       .layouts = {R"($type $time app/$elb $remote_addr:$remote_port $target $request_processing_time )"
                   R"($target_processing_time $response_processing_time $status $target_status_code )"
                   R"($received_bytes $sent_bytes "$request" "$http_user_agent")"},
       .has_backslash_escapes = true},
      {.name = "elb",
       .layouts = {R"($time $elb $remote_addr:$remote_port $backend $request_processing_time )"
                   R"($backend_processing_time $response_processing_time $status $backend_status_code )"
                   R"($received_bytes $sent_bytes "$request" "$http_user_agent")"},
       .has_backslash_escapes = true},
  };
  return formats;
}

std::optional<std::string_view> json_writer(std::string_view object) {
  const auto* const found = std::ranges::find_if(
      json_writers, [&](const JsonWriter& writer) { return has_field(object, writer.marker); });
  return found != json_writers.end() ? std::optional{found->name} : std::nullopt;
}

std::span<const std::string_view> collector_fields() {
  static constexpr std::array<std::string_view, 8> fields{"time", "timestamp", "@timestamp", "date",
                                                          "ip",   "client",    "host",       "path"};
  return fields;
}

bool is_valid_check(std::string_view object) {
  Check check;
  return !json::CheckReader().read(object, check, json::Form::record);
}

bool resembles_check(std::string_view object) {
  const auto has = [&](std::string_view path) { return has_field(object, path); };
  const bool has_cost = has("cost") || has("hold");
  Check check;
  const std::optional<Error> error = json::CheckReader().read(object, check, json::Form::record);
  if (!error || error->code != "unknown_field") {
    return !error || has("policies") || has("ticket") || has("attributes") ||
           (has_cost && has("request.path"));
  }
  // Other logs also have fields with these names, so beside an unknown field one of them proves little.
  return has("time") && !has("status") &&
         (has("policies") || (has_cost && (has("ticket") || has("attributes") || has("request.path"))));
}

std::optional<std::string> Wrapper::unwrap(std::string_view text) const {
  identity::JsonField found = identity::find_json_field(json_part(text), line_field, false);
  if (!found.readable || found.values.empty()) {
    return std::nullopt;
  }
  std::string& line = found.values.back();
  line.erase(line.find_last_not_of("\r\n") + 1);
  return std::move(line);
}

const Wrapper* find_wrapper(std::string_view line) {
  const std::string_view object = json_part(line);
  const auto* const found = std::ranges::find_if(wrappers, [&](const Wrapper& wrapper) {
    return !object.empty() && has_field(object, wrapper.marker) && wrapper.unwrap(object);
  });
  return found != wrappers.end() ? found : nullptr;
}

}  // namespace penstock::replay
