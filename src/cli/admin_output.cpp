#include "cli/admin_output.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "base/text.hpp"
#include "base/time.hpp"
#include "cli/output.hpp"

namespace penstock::cli {
namespace {

using boost::json::object;
using boost::json::value;

std::string text_at(const value& item, std::string_view pointer) {
  boost::json::error_code code;
  const value* const found = item.find_pointer(pointer, code);
  if (found == nullptr || found->is_null()) {
    return "";
  }
  return found->is_string() ? printable(found->get_string()) : serialize(*found);
}

// The entry for later policies shows those that it leaves out.
std::string policy_of(const value& entry) {
  if (std::string name = text_at(entry, "/policy"); name != "*") {
    return name;
  }
  std::string left_out;
  for (std::size_t i = 0; !text_at(entry, fmt::format("/except/{}", i)).empty(); ++i) {
    left_out += (i == 0 ? " but " : ", ") + text_at(entry, fmt::format("/except/{}", i));
  }
  return "(all" + left_out + ")";
}

// Says what chose the numbers of a limit's line, or of a refusal.
std::string source_of(const value& item) {
  const std::string kind = text_at(item, "/source/kind");
  if (kind == "base" || kind == "attribute") {
    return kind == "base" ? "the limit" : "its count_from";
  }
  return kind + " override when " + text_at(item, "/source/when");
}

std::string limits_table(const object& answer) {
  std::vector<Row> rows{
      {"POLICY", "LIMIT", "SUBJECT", "RATE", "USED", "LEFT", "MORE IN", "NUMBERS FROM", "BLOCKED"}};
  for (const value& line : items_at(answer, "limits")) {
    const auto at = [&](std::string_view pointer) { return text_at(line, pointer); };
    const auto labelled = [&](std::string_view label, std::string_view pointer) {
      return at(pointer).empty() ? "" : std::string(label) + at(pointer);
    };
    const std::int64_t wait_ms = parse_digits(at("/reset_after_ms")).value_or(0);
    rows.push_back({at("/policy") + (at("/shadow") == "true" ? " (shadow)" : ""), at("/name"), at("/subject"),
                    at("/rate") + labelled(", overage ", "/overage"),
                    at("/used") + labelled(" of ", "/limit") + labelled(" ", "/unit"), at("/remaining"),
                    wait_ms == 0 ? "" : with_commas((wait_ms + 999) / 1000) + " s",
                    source_of(line) + labelled(", until ", "/source/until"),
                    labelled("until ", "/block/until") + labelled(", by the ", "/block/by") +
                        labelled(": ", "/block/note")});
  }
  return rows.size() > 1 ? format_table(rows) : "";
}

std::string overrides_table(std::span<const value> entries) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "SUBJECT", "SET TO", "UNTIL", "NOTE"}};
  for (const value& entry : entries) {
    const auto at = [&](std::string_view pointer) { return text_at(entry, pointer); };
    rows.push_back({policy_of(entry), at("/limit"), at("/subject"),
                    (at("/kind") == "block" ? "blocked" : at("/numbers")) +
                        (at("/in_effect") == "false" ? " (no effect)" : ""),
                    at("/until"), at("/note")});
  }
  return format_table(rows);
}

std::string why_refused(const value& refusal) {
  const auto at = [&](std::string_view pointer) { return text_at(refusal, pointer); };
  const std::string reason = at("/reason");
  if (reason == "blocked") {
    return at("/blocked_on").empty() ? "blocked by the limit"
                                     : "blocked by an operator, on " + at("/blocked_on");
  }
  if (reason == "cost_too_high") {
    return fmt::format("cost {}, and at most {} fits", at("/cost"), at("/capacity"));
  }
  if (reason == "store_unavailable") {
    return "the store was unavailable";
  }
  return fmt::format("cost {}, with {} of {} used", at("/cost"), at("/used"), at("/capacity"));
}

std::string refusals_table(std::span<const value> refusals) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "SUBJECT", "TIMES", "LAST", "WHY", "NUMBERS FROM", "CONTEXT"}};
  for (const value& refusal : refusals) {
    const auto at = [&](std::string_view pointer) { return text_at(refusal, pointer); };
    rows.push_back({at("/policy") + (at("/shadow") == "true" ? " (shadow)" : ""), at("/limit"),
                    at("/subject"), at("/refusals"),
                    format_time(Instant{std::chrono::milliseconds{parse_digits(at("/last_ms")).value_or(0)}}),
                    why_refused(refusal) + (at("/degraded") == "true" && !at("/used").empty()
                                                ? ", by one instance's own count in an outage"
                                                : ""),
                    source_of(refusal), at("/context")});
  }
  return format_table(rows);
}

}  // namespace

std::span<const value> items_at(const object& answer, std::string_view name) {
  const value* const list = answer.if_contains(name);
  return list != nullptr && list->is_array() ? std::span(list->get_array().data(), list->get_array().size())
                                             : std::span<const value>();
}

std::string format_explanation(const object& answer) {
  std::string text = limits_table(answer);
  text += items_at(answer, "notes").empty() ? "" : "\n";
  for (const value& note : items_at(answer, "notes")) {
    text += fmt::format("note: {}\n", text_at(note, ""));
  }
  // A limit's line shows the block that it meets, so the blocks are listed only if no line does.
  const auto shows_block = [](const value& line) { return text_at(line, "/block/by") == "operator"; };
  if (const std::span<const value> blocks = items_at(answer, "blocks");
      !blocks.empty() && std::ranges::none_of(items_at(answer, "limits"), shows_block)) {
    text += "\nOperators' blocks:\n" + overrides_table(blocks);
  }
  if (const std::span<const value> refusals = items_at(answer, "refusals"); !refusals.empty()) {
    text += "\nRecent refusals, each with the facts of its last time:\n" + refusals_table(refusals);
  }
  return text;
}

std::string describe_what_remains(const std::string& command, const object& before, const object& after) {
  std::string text;
  for (const value& block : items_at(after, "blocks")) {
    text += fmt::format("note: an operator's block on {} remains under {}\n", text_at(block, "/subject"),
                        policy_of(block));
  }
  const std::span<const value> earlier = items_at(before, "limits");
  const std::span<const value> lines = items_at(after, "limits");
  for (std::size_t i = 0; i < lines.size() && lines.size() == earlier.size(); ++i) {
    const auto at = [&](std::string_view pointer) { return text_at(lines[i], pointer); };
    const auto was = [&](std::string_view pointer) { return text_at(earlier[i], pointer); };
    if (was("/block/by") == "limit" && at("/block").empty() && at("/remaining") == "0") {
      text += fmt::format(
          "note: {}/{} still has {} of {} used, so its next refusal starts another block; reset it, or raise "
          "it\n",
          at("/policy"), at("/name"), at("/used"), at("/limit"));
    }
    if (command == "set" && at("/used") == "0" && parse_digits(was("/used")).value_or(0) > 0 &&
        at("/rate") != was("/rate")) {
      text += fmt::format(
          "note: {}/{} had {} used under {}, and now counts from 0; each window has a count of its own\n",
          at("/policy"), at("/name"), was("/used"), was("/rate"));
    }
  }
  return text;
}

std::string describe_unreached(const object& explanation) {
  std::string text;
  for (const value& note : items_at(explanation, "unreached")) {
    text += fmt::format("note: {}\n", text_at(note, ""));
  }
  return text;
}

std::string format_changes(const std::string& command, const object& answer) {
  std::string text;
  for (const value& line : items_at(answer, "limits")) {
    text += fmt::format("{} {}/{} for {}{}\n", command == "reset" ? "Reset" : "Lifted the block of",
                        text_at(line, "/policy"), text_at(line, "/name"), text_at(line, "/subject"),
                        text_at(line, "/had_state") == "false" ? ", which was unused" : "");
  }
  if (const std::span<const value> entries = items_at(answer, "overrides"); !entries.empty()) {
    return text + (command == "remove" || command == "unblock" ? "Removed:\n" : "") +
           overrides_table(entries);
  }
  if (text.empty()) {
    return command == "list" ? "There are no live overrides." : "There was nothing to remove.";
  }
  return text;
}

}  // namespace penstock::cli
