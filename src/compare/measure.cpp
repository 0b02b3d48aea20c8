#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/text.h"
#include "base/threads.h"
#include "compare/count.h"
#include "compare/device_measure.h"
#include "compare/screen.h"
#include "compare/statistics.h"
#include "compare/tiles.h"
#include "tensor/elements.h"
#include "tensor/storage.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// A tile that fails the screen is counted in runs of this length, so that one fault costs one short run.
constexpr std::size_t run_length = 256;

void decode_numbers(DType dtype, const std::byte* source, std::span<Number> numbers) {
  const auto decode_as = [&]<class Stored>(Stored) {
    for (std::size_t k = 0; k < numbers.size(); ++k)
      numbers[k] = decode_number(load<Stored>(source + (k * sizeof(Stored))));
  };
  visit_storage(dtype,
                [&]<class Part>(Part part) { is_complex(dtype) ? decode_as(Complex<Part>{}) : decode_as(part); });
}

/// Measures a range of tiles on one thread.
class Pass {
 public:
  Pass(const Tiling& tiling, DType actual, DType expected, const Tolerance& tolerance)
      : tiling_(tiling), dtypes_{actual, expected}, tolerance_(tolerance) {}

  const Statistics& statistics() const { return statistics_; }

  void run(std::int64_t first, std::int64_t last) {
    alignas(64) std::array<std::byte, Tiling::capacity * 16> buffers[2];
    for (std::int64_t number = first; number < last; ++number) {
      tile_ = tiling_.tile(number);
      for (const std::size_t side : {0, 1}) elements_[side] = tiling_.elements(side, tile_, buffers[side].data());
      if (passes_screen()) continue;
      for (std::size_t at = 0; at < tile_.size(); at += run_length) {
        const std::size_t count = std::min(run_length, tile_.size() - at);
        if (!add_count(at, count)) compare_exactly(at, count);
      }
    }
  }

 private:
  const std::byte* element(std::size_t side, std::size_t at) const {
    return elements_[side] + (at * item_size(dtypes_[side]));
  }

  bool passes_screen() {
    return dtypes_[0] == dtypes_[1] &&
           screen(dtypes_[0], elements_[0], elements_[1], tile_.size(), tolerance_, statistics_);
  }

  /// Adds a run, unless it holds one of the worst elements so far, or one that only the exact path can judge.
  bool add_count(std::size_t at, std::size_t count) {
    const bool complex = is_complex(dtypes_[0]);
    if (complex != is_complex(dtypes_[1])) return false;
    alignas(64) std::array<double, 2 * run_length> wide[2];
    const std::size_t parts = complex ? 2 * count : count;
    for (const std::size_t side : {0, 1}) {
      decode(real_part(dtypes_[side]), element(side, at), parts, wide[side].data());
      std::fill_n(wide[side].data() + parts, (64 - (parts % 64)) % 64, 0);
    }
    const std::optional<Count> found = count_errors(wide[0].data(), wide[1].data(), count, complex, tolerance_);
    if (!found) return false;
    // Of equal errors the first is kept, and in row-major order that has been seen.
    const auto lowered = [&](double error) {
      return tiling_.is_row_major() ? std::nextafter(error, 0.0) : error * (1 + 1e-14);
    };
    if (found->totals.mismatches > 0 &&
        could_keep(statistics_, lowered(found->worst_absolute), lowered(found->worst_relative)))
      return false;
    add_totals(statistics_, found->totals);
    return true;
  }

  void compare_exactly(std::size_t at, std::size_t count) {
    auto& [actual, expected] = numbers_;
    for (const std::size_t side : {0, 1}) {
      numbers_[side].resize(count);
      decode_numbers(dtypes_[side], element(side, at), numbers_[side]);
    }
    for (std::size_t k = 0; k < count; ++k) {
      const Distance distance = get_distance(actual[k], expected[k]);
      if (!add_pair(statistics_, actual[k], expected[k], distance, tolerance_)) continue;
      if (!could_keep(statistics_, distance.get_absolute(), distance.get_relative())) continue;
      offer(statistics_, {tiling_.position(tile_, static_cast<std::int64_t>(at + k)), actual[k].real, expected[k].real,
                          distance.get_absolute(), distance.get_relative()});
    }
  }

  const Tiling& tiling_;
  std::array<DType, 2> dtypes_;
  Tolerance tolerance_;
  Tiling::Tile tile_{};
  std::array<const std::byte*, 2> elements_{};
  std::array<std::vector<Number>, 2> numbers_;
  Statistics statistics_;
};

Statistics measure_on_host(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const Tiling tiling(actual, expected);
  // A mapped file is read through a window, so that memory does not grow with its size.
  const std::array sides{&actual, &expected};
  const auto in_file = [](const Tensor& tensor) { return is_mapped(tensor.data()); };
  const std::array mapped{in_file(actual), in_file(expected)};
  const auto for_mapped = [&](std::int64_t first, std::int64_t last, auto advise) {
    for (const std::size_t side : {0, 1}) {
      const std::span<const std::byte> bytes = mapped[side] ? tiling.extent(side, first, last) : std::span<std::byte>();
      if (!bytes.empty()) advise(bytes.data(), bytes.size());
    }
  };

  constexpr std::size_t bytes_per_thread = 2 << 20;
  const std::size_t worthwhile = expected.byte_size() / bytes_per_thread;
  const std::size_t most = mapped[0] || mapped[1] ? max_readers : worthwhile;
  std::vector<Statistics> parts(worthwhile < 2 ? 1 : std::min({worthwhile, most, thread_limit()}));
  in_parallel(parts.size(), [&](std::size_t k) {
    const auto bound = [&](std::size_t part) {
      return static_cast<std::int64_t>(tiling.count() * part / parts.size());
    };
    Pass pass(tiling, actual.dtype(), expected.dtype(), tolerance);
    constexpr std::int64_t window = 256;
    for (std::int64_t first = bound(k), end = bound(k + 1); first < end; first += window) {
      const std::int64_t last = std::min(first + window, end);
      for_mapped(first, last, load_pages);
      pass.run(first, last);
      for_mapped(first, last, release_pages);
    }
    parts[k] = pass.statistics();
  });
  for (const std::size_t side : {0, 1}) {
    if (mapped[side] && tiling.extent(side, 0, 1).empty()) release_pages(sides[side]->data(), sides[side]->byte_size());
  }
  Statistics whole;
  for (const Statistics& part : parts) {
    add_totals(whole, part);
    for (const Element& element : part.worst) offer(whole, element);
    if (part.mismatches > 0) offer(whole, part.worst_relative);
  }
  return whole;
}

}  // namespace

Statistics measure(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (actual.shape() != expected.shape()) {
    throw UsageError(text("measure: the shapes of {} and {} differ", describe(actual), describe(expected)));
  }
  if (expected.size() == 0) return {};
  const Device device = (expected.device().is_cpu() ? actual : expected).device();
  Statistics statistics = device.is_cpu() ? measure_on_host(actual, expected, tolerance)
                                          : measure_on_device(actual.to(device), expected.to(device), tolerance);
  statistics.count = expected.size();
  if (is_exact(actual.dtype()) && is_exact(expected.dtype())) statistics.max_expected = 0;
  return statistics;
}

}  // namespace twinrun
