#include "store/state_codec.hpp"

namespace penstock::store {

using algorithms::BucketState;
using algorithms::CounterState;
using algorithms::LogState;
using algorithms::WindowState;

void append_state(std::string& out, const algorithms::State& state) {
  constexpr std::string_view letters = "bwclmt";
  out += letters[state.index()];
  append_big_endian(out, unix_micros(time_of(state)), 7);
  if (const auto* bucket = std::get_if<BucketState>(&state)) {
    append_big_endian(out, bucket->whole, 7);
    append_big_endian(out, bucket->part, 6);
    append_big_endian(out, bucket->drain, 5);
  } else if (const auto* window = std::get_if<WindowState>(&state)) {
    append_big_endian(out, window->used, 7);
    append_big_endian(out, unix_micros(window->ends_at), 7);
  } else if (const auto* counter = std::get_if<CounterState>(&state)) {
    append_big_endian(out, counter->current, 7);
    append_big_endian(out, counter->previous, 7);
  } else if (const auto* log = std::get_if<LogState>(&state)) {
    append_big_endian(out, log->used, 7);
    append_big_endian(out, unix_micros(log->rises_at), 7);
    append_big_endian(out, unix_micros(log->fits_at), 7);
  } else if (const auto* mark = std::get_if<algorithms::MarkState>(&state)) {
    append_big_endian(out, mark->offences, 7);
    append_big_endian(out, unix_micros(mark->until), 7);
  } else if (const auto* cell = std::get_if<algorithms::CellState>(&state)) {
    append_big_endian(out, cell->ahead_ns / 1000, 7);
    append_big_endian(out, cell->ahead_ns % 1000, 7);
  }
}

std::optional<algorithms::State> read_state(ByteReader& bytes) {
  const auto instant = [&] { return from_unix_micros(bytes.big_endian(7)); };
  const std::string_view letter = bytes.take(1);
  const Instant at = instant();
  const std::int64_t first = bytes.big_endian(7);
  std::optional<algorithms::State> state;
  if (letter == "b") {
    const BucketState bucket{at, first, bytes.big_endian(6), bytes.big_endian(5)};
    if (bucket.drain > 0 || (bucket.whole == 0 && bucket.part == 0)) {
      state = bucket;
    }
  } else if (letter == "w") {
    state = WindowState{at, first, instant()};
  } else if (letter == "c") {
    state = CounterState{at, first, bytes.big_endian(7)};
  } else if (letter == "l") {
    state = LogState{at, first, instant(), instant()};
  } else if (letter == "m") {
    state = algorithms::MarkState{at, first, instant()};
  } else if (letter == "t" && first <= algorithms::max_drain_time.count()) {
    state = algorithms::CellState{at, first * 1000 + bytes.big_endian(7) % 1000};
  }
  return bytes.overrun() ? std::nullopt : state;
}

}  // namespace penstock::store
