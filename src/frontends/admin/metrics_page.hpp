#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace penstock::server::admin {

// Writes Prometheus's text format 0.0.4. Debian has no static archive of a library that does so.
class MetricsPage {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string_view>>;  // Names and their values.

  struct Histogram {
    std::vector<double> bounds{};
    std::vector<std::int64_t> counts{};  // Not cumulative: one for each bound, and a last one for all above.
    double sum = 0;
  };

  // Starts the metric `penstock_<name>`, to which each later add() belongs. It is a counter if its name ends
  // in `_total`, and otherwise a gauge.
  MetricsPage& family(std::string_view name, std::string_view help);

  void add(std::integral auto value, const Labels& labels = {}) {
    add_sample("", labels, std::to_string(value));
  }

  void add_histogram(std::string_view name, std::string_view help, const Histogram& histogram);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void start_family(std::string_view name, std::string_view help, std::string_view type);
  void add_sample(std::string_view suffix, const Labels& labels, std::string_view value);

  std::string text_;
  std::string name_;
};

}  // namespace penstock::server::admin
