#include "replay/replay.hpp"

#include <boost/json/value_from.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "frontends/json/write.hpp"
#include "net/http/response.hpp"
#include "replay/comparison.hpp"
#include "replay/input_stats.hpp"
#include "replay/report_counts.hpp"
#include "replay/simulator.hpp"

namespace penstock::replay {
namespace {

namespace bj = boost::json;

class Replayer {
 public:
  Replayer(const policy::PolicySet& set, const Options& options, LogReader& reader, Simulator& simulator,
           Simulator* old_simulator)
      : set_(set),
        options_(options),
        reader_(reader),
        simulator_(simulator),
        old_simulator_(old_simulator),
        report_counts_(set) {}

  std::optional<Error> run() {
    while (true) {
      ASSIGN_OR_RETURN(const Record* const record, reader_.next());
      if (record == nullptr) {
        return stats_.final_error(reader_);
      }
      RETURN_IF_ERROR(play(*record));
    }
  }

  [[nodiscard]] bj::object report() const {
    bj::array logs;
    for (const LogFile& file : reader_.files()) {
      logs.push_back({{"path", printable(file.path())},
                      {"format", file.parser().format_name()},
                      {"lines", file.parser().lines()}});
    }
    bj::object report{{"allowed", report_counts_.allowed},    {"refused", report_counts_.refused},
                      {"unreadable", stats_.unreadable},      {"without_request", stats_.without_request},
                      {"from", format_time(stats_.earliest)}, {"to", format_time(stats_.latest)}};
    report["logs"] = std::move(logs);
    report["faults"] = bj::value_from(stats_.first_errors);
    report["input"] = bj::object{{"warnings", bj::value_from(stats_.warnings)}};
    report["notes"] = bj::value_from(notes());
    report_counts_.describe(report, options_.most_subjects);
    if (old_simulator_ != nullptr) {
      report["against"] = difference_.describe(options_.most_subjects);
    }
    if (options_.compare_algorithms) {
      report["algorithms"] = comparison_.describe();
    }
    return report;
  }

 private:
  std::optional<Error> play(const Record& record) {
    if (record.kind == Record::Kind::no_request) {
      ++stats_.without_request;
      print_error({"no_request", "the line holds no request"});
      return std::nullopt;
    }
    const bool old_decides = old_simulator_ != nullptr && !old_simulator_->prepare(record);
    if (old_decides) {
      RETURN_IF_ERROR(old_simulator_->decide());
    }
    if (const std::optional<Error> error = simulator_.prepare(record)) {
      stats_.record_error(reader_, *error);
      print_error(*error);
      return std::nullopt;
    }
    RETURN_IF_ERROR(simulator_.decide(!options_.on_decision));
    const engine::Job& job = simulator_.job();
    if (options_.on_decision) {
      line_.clear();
      json::append_answer(line_, job, set_, header_lines_);
      options_.on_decision(line_);
    }
    if (simulator_.is_check()) {
      had_requests_ = had_requests_ || record.kind == Record::Kind::request;
      stats_.note_time(job.transaction().time.value_or(record.time));
      report_counts_.add(job, simulator_.route());
      if (old_simulator_ != nullptr) {
        difference_.add(job, old_decides ? &old_simulator_->job() : nullptr);
      }
      if (options_.compare_algorithms) {
        comparison_.add(job.transaction());
      }
    }
    return std::nullopt;
  }

  void print_error(const Error& error) {
    if (options_.on_decision) {
      line_.clear();
      http::append_error(line_, error);
      options_.on_decision(line_);
    }
  }

  [[nodiscard]] std::vector<std::string> notes() const {
    std::vector<std::string> notes = simulator_.notes();
    if (had_requests_ && !stats_.has_fractions) {
      report_counts_.add_precision_warning(notes);
    }
    if (stats_.late > 0) {
      notes.push_back(
          fmt::format("{} records were too far out of order to be sorted, and were decided as they came.",
                      with_commas(stats_.late)));
    }
    return notes;
  }

  const policy::PolicySet& set_;
  const Options& options_;
  LogReader& reader_;
  Simulator& simulator_;
  Simulator* old_simulator_;
  InputStats stats_;
  ReportCounts report_counts_;
  Difference difference_;
  Comparison comparison_;
  std::string line_;
  std::string header_lines_;
  bool had_requests_ = false;
};

}  // namespace

Result<bj::object> run(const config::Config& config, const Input& input, const Options& options) {
  std::vector<const policy::PolicySet*> sets{config.policies.get()};
  if (options.against) {
    sets.push_back(options.against->policies.get());
  }
  const FieldMap field_map(sets, input.fields);
  ASSIGN_OR_RETURN(LogReader reader,
                   LogReader::open(input, field_map, static_cast<bool>(options.on_decision)));
  ASSIGN_OR_RETURN(const std::unique_ptr<Simulator> simulator, Simulator::open(config, field_map));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Simulator> old_simulator,
      options.against ? Simulator::open(*options.against, field_map) : std::unique_ptr<Simulator>());
  Replayer replayer(*config.policies, options, reader, *simulator, old_simulator.get());
  const std::optional<Error> error = replayer.run();
  if (const std::optional<Error> left_over = simulator->close()) {
    return Error{left_over->code, (error ? error->message + "\n" : "") + left_over->message};
  }
  RETURN_IF_ERROR(error);
  return replayer.report();
}

}  // namespace penstock::replay
