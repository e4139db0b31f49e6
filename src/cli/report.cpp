#include "cli/report.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "base/text.hpp"
#include "base/time.hpp"
#include "cli/output.hpp"
#include "frontends/web_assets.hpp"

namespace penstock::cli {
namespace {

namespace bj = boost::json;

constexpr std::size_t timeline_rows = 24;
constexpr std::int64_t bar_width = 40;

std::int64_t number_at(const bj::value& holder, std::string_view key) {
  return holder.at(key).to_number<std::int64_t>();
}
std::string count_at(const bj::value& holder, std::string_view key) {
  return with_commas(number_at(holder, key));
}
std::string text_at(const bj::value& holder, std::string_view key) {
  return printable(holder.at(key).as_string(), 400);
}

std::string percent(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? ""
                    : fmt::format("{:.2f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

Row with_counts(Row names, const bj::value& entry) {
  names.insert(names.end(), {count_at(entry, "checks"), count_at(entry, "refused"),
                             percent(number_at(entry, "refused"), number_at(entry, "checks"))});
  return names;
}

std::string limits_table(const bj::value& report) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "CHECKS", "REFUSED", "SHARE"}};
  for (const bj::value& policy : report.at("policies").as_array()) {
    rows.push_back(with_counts(
        {text_at(policy, "policy") + (policy.at("shadow").as_bool() ? " (shadow)" : ""), ""}, policy));
    for (const bj::value& limit : report.at("limits").as_array()) {
      if (limit.at("policy") == policy.at("policy")) {
        rows.push_back(with_counts({"", text_at(limit, "limit")}, limit));
      }
    }
  }
  return '\n' + format_table(rows);
}

std::string routes_table(const bj::array& routes) {
  std::vector<Row> rows{{"ROUTE", "CHECKS", "REFUSED", "SHARE"}};
  for (const bj::value& route : routes) {
    rows.push_back(with_counts({route.at("route").is_null() ? "(none)" : text_at(route, "route")}, route));
  }
  return routes.size() == 1 && routes[0].at("route").is_null() ? "" : '\n' + format_table(rows);
}

// Names the limits that refused a subject. If there are several, each has its count, unless the subject's own
// count is net and so would not be their sum.
std::string refusing_limits(const bj::value& subject, bool is_net) {
  std::vector<std::pair<std::string, std::int64_t>> causes;
  std::int64_t unexplained = number_at(subject, "requests");
  for (const bj::value& limit : subject.at("limits").as_array()) {
    causes.emplace_back(text_at(limit, "policy") + '/' + text_at(limit, "limit"),
                        number_at(limit, "refused"));
    unexplained -= number_at(limit, "refused");
  }
  if (unexplained > 0) {
    causes.emplace_back("a full store", unexplained);
  }
  std::string text;
  for (const auto& [name, count] : causes) {
    text += text.empty() ? name : ", " + name;
    text += causes.size() > 1 && !is_net ? fmt::format(" ({})", with_commas(count)) : "";
  }
  return text;
}

std::string subjects_table(std::string_view title, const bj::value& subjects, bool is_net = false) {
  const bj::array& top = subjects.at("top").as_array();
  std::vector<Row> rows{{"SUBJECT", "REQUESTS", "FIRST", "LAST", "REFUSED BY"}};
  for (const bj::value& subject : top) {
    rows.push_back({text_at(subject, "subject"), count_at(subject, "requests"), text_at(subject, "first"),
                    text_at(subject, "last"), refusing_limits(subject, is_net)});
  }
  return fmt::format("\n{}: {}{} subject{}\n{}", title, subjects.at("exact").as_bool() ? "" : "over ",
                     count_at(subjects, "count"), number_at(subjects, "count") == 1 ? "" : "s",
                     top.empty() ? "" : format_table(rows));
}

std::string timeline_table(const bj::value& timeline) {
  const bj::array& allowed = timeline.at("allowed").as_array();
  const std::size_t merged = (allowed.size() + timeline_rows - 1) / timeline_rows;
  std::vector<std::array<std::int64_t, 2>> sums((allowed.size() + merged - 1) / merged);
  std::int64_t most = 1;
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    auto& [admitted, refused] = sums[i / merged];
    admitted += allowed[i].as_int64();
    refused += timeline.at("refused").at(i).as_int64();
    most = std::max(most, admitted + refused);
  }
  std::vector<Row> rows{{"FROM", "ALLOWED", "REFUSED", ""}};
  Instant from{std::chrono::milliseconds{number_at(timeline, "start_ms")}};
  for (const auto [admitted, refused] : sums) {
    const auto bar = [&](std::int64_t count, char mark) {
      return std::string(static_cast<std::size_t>((count * bar_width + most - 1) / most), mark);
    };
    rows.push_back({format_time(from), with_commas(admitted), with_commas(refused),
                    bar(admitted, '=') + bar(refused, 'x')});
    from += std::chrono::milliseconds{number_at(timeline, "step_ms") * static_cast<std::int64_t>(merged)};
  }
  return '\n' + format_table(rows);
}

std::string difference_tables(const bj::value& against) {
  std::string text = fmt::format("\nThe old policy: {} allowed, {} refused", count_at(against, "allowed"),
                                 count_at(against, "refused"));
  text += number_at(against, "undecided") > 0
              ? fmt::format(", {} undecided\n", count_at(against, "undecided"))
              : "\n";
  for (const auto& [key, title] : {std::pair("newly_refused", "Newly refused"), {"freed", "Freed"}}) {
    text += subjects_table(fmt::format("{} ({} requests)", title, count_at(against.at(key), "requests")),
                           against.at(key), true);
  }
  return text;
}

std::string algorithms_table(const bj::value& limit) {
  std::vector<Row> rows{{"ALGORITHM", "ALLOWED", "REFUSED", "MOST IN ONE WINDOW"}};
  for (const bj::value& result : limit.at("results").as_array()) {
    rows.push_back(
        {text_at(result, "algorithm") + (result.at("algorithm") == limit.at("algorithm") ? " (in use)" : ""),
         count_at(result, "allowed"), count_at(result, "refused"), count_at(result, "peak")});
  }
  const bj::value& error = limit.at("counter_error");
  return fmt::format(
      "\nLimit {} of policy {}, at {}, by itself\n{}Against the exact log, the sliding counter wrongly "
      "allowed {} and "
      "wrongly refused {}: {} of the checks.\n",
      text_at(limit, "limit"), text_at(limit, "policy"), text_at(limit, "rate"), format_table(rows),
      count_at(error, "wrongly_allowed"), count_at(error, "wrongly_refused"),
      percent(number_at(error, "wrongly_allowed") + number_at(error, "wrongly_refused"),
              number_at(limit, "checks")));
}

}  // namespace

std::string report_as_text(const bj::object& object) {
  const bj::value report = object;
  std::string text =
      fmt::format("{} allowed, {} refused, {} unreadable\n{} to {}", count_at(report, "allowed"),
                  count_at(report, "refused"), count_at(report, "unreadable"), text_at(report, "from"),
                  text_at(report, "to"));
  text += number_at(report, "without_request") > 0
              ? fmt::format("; lines without a request: {}\n", count_at(report, "without_request"))
              : "\n";
  for (const bj::value& warning : report.at("input").at("warnings").as_array()) {
    text += fmt::format("\nWarning: {}\n", std::string_view(warning.as_string()));
  }
  text += limits_table(report) + routes_table(report.at("routes").as_array()) +
          subjects_table("Refused", report.at("subjects"));
  if (number_at(report.at("shadow_subjects"), "count") > 0) {
    text += subjects_table("Shadow policies would refuse", report.at("shadow_subjects"));
  }
  text += timeline_table(report.at("timeline"));
  text += object.contains("against") ? difference_tables(report.at("against")) : "";
  if (const bj::value* algorithms = object.if_contains("algorithms")) {
    for (const bj::value& limit : algorithms->as_array()) {
      text += algorithms_table(limit);
    }
  }
  for (const bj::value& note : report.at("notes").as_array()) {
    text += fmt::format("\nNote: {}\n", std::string_view(note.as_string()));
  }
  return text;
}

std::string report_as_html(const bj::object& report) {
  // A `<` in a JSON string could end the enclosing script element.
  std::string data;
  for (const char c : serialize(report)) {
    data += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  }
  // The page has `/*{NAME}*/` wherever a file of web/ goes, and `/*{data}*/` for the report.
  std::string page;
  std::string_view rest = web::asset("report.html");
  for (std::size_t at = 0; (at = rest.find("/*{")) != std::string_view::npos;) {
    const std::size_t end = rest.find("}*/", at);
    const std::string_view name = rest.substr(at + 3, end - at - 3);
    page += rest.substr(0, at);
    page += name == "data" ? data : web::asset(name);
    rest.remove_prefix(end + 3);
  }
  return page += rest;
}

}  // namespace penstock::cli
