#include "replay/replay.hpp"

#include <fmt/core.h>

#include <boost/json/value.hpp>

#include "base/text.hpp"
#include "json/write.hpp"
#include "replay/comparison.hpp"
#include "replay/lane.hpp"
#include "replay/logs/times.hpp"
#include "replay/reading.hpp"
#include "replay/tally.hpp"

namespace penstock::replay {
namespace {

namespace bj = boost::json;

class Replayer {
 public:
  Replayer(const policy::PolicySet& set, const Options& options, Feed& feed, Lane& lane, Lane* old_lane)
      : set_(set), options_(options), feed_(feed), lane_(lane), old_lane_(old_lane), tally_(set) {}

  std::optional<Error> run() {
    while (true) {
      const Result<const Record*> record = feed_.next();
      if (!record) {
        return record.error();
      }
      if (*record == nullptr) {
        return reading_.emptiness();
      }
      if (std::optional<Error> error = play(**record)) {
        return error;
      }
    }
  }

  [[nodiscard]] bj::object report() const {
    bj::array logs;
    for (const LogFile& file : feed_.files()) {
      logs.push_back({{"path", printable(file.path())},
                      {"format", file.parser().format_name()},
                      {"lines", file.parser().lines()}});
    }
    const auto list_of = [](const std::vector<std::string>& texts) {
      return bj::array(texts.begin(), texts.end());
    };
    bj::object report{{"allowed", tally_.allowed},
                      {"refused", tally_.refused},
                      {"unreadable", reading_.unreadable},
                      {"without_request", reading_.without_request},
                      {"from", format_time(reading_.earliest)},
                      {"to", format_time(reading_.latest)}};
    report["logs"] = std::move(logs);
    report["faults"] = list_of(reading_.first_faults);
    report["notes"] = list_of(notes());
    tally_.describe(report, options_.most_subjects);
    if (old_lane_ != nullptr) {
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
      ++reading_.without_request;
      print_error({"no_request", "the line holds no request"});
      return std::nullopt;
    }
    const bool old_decides = old_lane_ != nullptr && !old_lane_->prepare(record);
    if (std::optional<Error> error = old_decides ? old_lane_->decide() : std::nullopt) {
      return error;
    }
    if (const std::optional<Error> fault = lane_.prepare(record)) {
      reading_.note_fault(feed_, *fault);
      print_error(*fault);
      return std::nullopt;
    }
    if (std::optional<Error> error = lane_.decide(!options_.on_decision)) {
      return error;
    }
    const engine::Job& job = lane_.job();
    if (options_.on_decision) {
      line_.clear();
      lane_.settles() ? json::append_settled(line_, job.bill.amended)
                      : json::append_decision(line_, job, set_.headers);
      options_.on_decision(line_);
    }
    if (!lane_.settles()) {
      had_requests_ = had_requests_ || record.kind == Record::Kind::request;
      reading_.note_time(job.bill.time.value_or(record.time));
      tally_.add(job, lane_.route());
      if (old_lane_ != nullptr) {
        difference_.add(job, old_decides ? &old_lane_->job() : nullptr);
      }
      if (options_.compare_algorithms) {
        comparison_.add(job.bill);
      }
    }
    return std::nullopt;
  }

  void print_error(const Error& fault) {
    if (options_.on_decision) {
      line_.clear();
      json::append_error(line_, fault);
      options_.on_decision(line_);
    }
  }

  [[nodiscard]] std::vector<std::string> notes() const {
    std::vector<std::string> notes = lane_.notes();
    if (const std::optional<std::string> doubt =
            reading_.has_fractions || !had_requests_ ? std::nullopt : tally_.doubt()) {
      notes.push_back(*doubt);
    }
    if (reading_.late > 0) {
      notes.push_back(
          fmt::format("{} records were too far out of order to be sorted, and were decided as they came.",
                      with_commas(reading_.late)));
    }
    return notes;
  }

  const policy::PolicySet& set_;
  const Options& options_;
  Feed& feed_;
  Lane& lane_;
  Lane* old_lane_;
  Reading reading_;
  Tally tally_;
  Difference difference_;
  Comparison comparison_;
  std::string line_;
  bool had_requests_ = false;
};

}  // namespace

Result<bj::object> run(const config::Config& config, const Input& input, const Options& options) {
  std::vector<const policy::PolicySet*> sets{config.policies.get()};
  if (options.against) {
    sets.push_back(options.against->policies.get());
  }
  const Wanted wanted(sets, input.fields);
  Result<Feed> feed = Feed::open(input, wanted, static_cast<bool>(options.on_decision));
  if (!feed) {
    return feed.error();
  }
  const Result<std::unique_ptr<Lane>> lane = Lane::open(config, wanted);
  const Result<std::unique_ptr<Lane>> old_lane =
      options.against ? Lane::open(*options.against, wanted) : std::unique_ptr<Lane>();
  if (!lane || !old_lane) {
    return lane ? old_lane.error() : lane.error();
  }
  Replayer replayer(*config.policies, options, *feed, **lane, old_lane->get());
  std::optional<Error> error = replayer.run();
  error = error ? error : feed->find_unread();
  if (const std::optional<Error> left_over = (*lane)->close()) {
    error = Error{left_over->code, (error ? error->message + "\n" : "") + left_over->message};
  }
  if (error) {
    return *std::move(error);
  }
  return replayer.report();
}

}  // namespace penstock::replay
