#include "frontends/admin/metrics_page.hpp"

#include <fmt/core.h>

namespace penstock::server::admin {
namespace {

// The spelling of a bucket's bound is part of its series' name, and so must not change between releases.
std::string format_number(double number) { return fmt::format("{:.16g}", number); }

std::string escape_label_value(std::string_view value) {
  std::string escaped;
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') {
      escaped += '\\';
    }
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

}  // namespace

MetricsPage& MetricsPage::family(std::string_view name, std::string_view help) {
  start_family(name, help, name.ends_with("_total") ? "counter" : "gauge");
  return *this;
}

void MetricsPage::add_histogram(std::string_view name, std::string_view help, const Histogram& histogram) {
  start_family(name, help, "histogram");
  std::int64_t count = 0;
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
    count += histogram.counts[i];
    const std::string bound = i < histogram.bounds.size() ? format_number(histogram.bounds[i]) : "+Inf";
    add_sample("_bucket", {{"le", bound}}, std::to_string(count));
  }
  add_sample("_sum", {}, format_number(histogram.sum));
  add_sample("_count", {}, std::to_string(count));
}

void MetricsPage::start_family(std::string_view name, std::string_view help, std::string_view type) {
  name_ = fmt::format("penstock_{}", name);
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
}

void MetricsPage::add_sample(std::string_view suffix, const Labels& labels, std::string_view value) {
  text_ += name_;
  text_ += suffix;
  char separator = '{';
  for (const auto& [label, text] : labels) {
    text_ += fmt::format("{}{}=\"{}\"", separator, label, escape_label_value(text));
    separator = ',';
  }
  text_ += fmt::format("{} {}\n", labels.empty() ? "" : "}", value);
}

}  // namespace penstock::server::admin
