#include "replay/logs/log_reader.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t records_between_reports = 1024;

// All the logs are open at once.
void allow_many_files() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

bool Input::can_be_read_again() const {
  std::error_code ignored;
  return std::ranges::all_of(logs, [&](const std::string& log) {
    return log != "-" && std::filesystem::is_regular_file(log, ignored);
  });
}

Result<LogReader> LogReader::open(const Input& input, const FieldMap& field_map, bool as_given) {
  if (!field_map.unknown_fields().empty()) {
    return make_error("bad_field",
                      "--field names {}, which no policy reads; name an attribute, or one of ip, "
                      "time, request, method, path, host and status",
                      quote(field_map.unknown_fields().front()));
  }
  allow_many_files();
  LogReader reader(input, field_map);
  StringSet opened;
  for (const std::string& path : input.logs) {
    struct stat status{};
    const bool found = ::stat(path.c_str(), &status) == 0 && path != "-";
    if (!opened.insert(found ? fmt::format("{} {}", status.st_dev, status.st_ino) : path).second) {
      return make_error("bad_log", "{} is given twice, which would double its traffic; give it once",
                        printable(path));
    }
    ASSIGN_OR_RETURN(std::unique_ptr<Format> format, input.format
                                                         ? make_template_format(field_map, *input.format)
                                                         : std::unique_ptr<Format>());
    ASSIGN_OR_RETURN(ByteSource source, ByteSource::open(path));
    LogFile& file = reader.files_.emplace_back(path, std::move(source),
                                               BatchParser(field_map, *reader.clients_, std::move(format)));
    RETURN_IF_ERROR(file.advance());
    reader.starts_.push_back(file.current() != nullptr ? file.current()->time : Instant{});
    if (file.current() != nullptr) {
      reader.waiting_.push_back(reader.files_.size() - 1);
    }
  }
  reader.merging_ = !as_given || std::ranges::any_of(reader.waiting_, [&](std::size_t i) {
    return !reader.files_[i].parser().holds_checks();
  });
  std::ranges::make_heap(reader.waiting_,
                         [&](std::size_t a, std::size_t b) { return reader.is_later(a, b); });
  return reader;
}

// Within one second, the log that began sooner is the one that was rotated away.
bool LogReader::is_later(std::size_t a, std::size_t b) const {
  const auto order = [this](std::size_t i) { return std::tuple(files_[i].current()->time, starts_[i], i); };
  return merging_ ? order(a) > order(b) : a > b;
}

bool LogReader::report_progress() const {
  std::int64_t done = 0;
  std::int64_t total = 0;
  for (const LogFile& file : files_) {
    done += file.source().position();
    total += file.source().size();
  }
  return !input_->on_progress || input_->on_progress(done, done > total ? 0 : total);
}

Result<const Record*> LogReader::next() {
  if (records_++ % records_between_reports == 0 && !report_progress()) {
    return Error{"interrupted", "it was interrupted"};
  }
  const auto later = [this](std::size_t a, std::size_t b) { return is_later(a, b); };
  if (current_) {
    LogFile& file = files_[*current_];
    RETURN_IF_ERROR(file.advance());
    if (file.current() != nullptr) {
      if (waiting_.empty() || !is_later(*current_, waiting_.front())) {
        return file.current();
      }
      waiting_.push_back(*current_);
      std::ranges::push_heap(waiting_, later);
    }
  }
  if (waiting_.empty()) {
    current_.reset();
    return static_cast<const Record*>(nullptr);
  }
  std::ranges::pop_heap(waiting_, later);
  current_ = waiting_.back();
  waiting_.pop_back();
  return files_[*current_].current();
}

std::optional<Error> LogReader::error_if_unreadable() const {
  for (const LogFile& file : files_) {
    if (file.parser().has_read_nothing()) {
      return make_error("no_records",
                        "no line of {} can be read; leave it out, or give its format with --format",
                        printable(file.path()));
    }
  }
  return std::nullopt;
}

std::vector<std::string> LogReader::warnings() const {
  std::vector<std::string> warnings = clients_->warnings();
  const auto wrapped =
      std::ranges::find_if(files_, [](const LogFile& file) { return file.parser().reads_wrapper(); });
  if (wrapped != files_.end()) {
    warnings.push_back(fmt::format(
        "A collector wrapped the lines of {}, and they are in no known format, so the fields of its own "
        "objects were replayed. The time and the client may be the collector's. If so, unwrap the lines, as "
        "with jq, and give their format with --format or --field.",
        printable(wrapped->path())));
  }
  return warnings;
}

std::string LogReader::place() const {
  const LogFile& file = files_[current_.value_or(0)];
  return fmt::format("{}:{}", printable(file.path()), file.current()->line);
}

}  // namespace penstock::replay
