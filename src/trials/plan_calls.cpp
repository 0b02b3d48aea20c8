#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "tensor/layout.h"
#include "trials/planned_trial.h"

namespace twinrun {
namespace {

/// The longest sequence of calls: for a small model, and for any other.
constexpr std::int64_t max_calls = 1026, max_costly_calls = 66;

std::optional<DType> get_earlier_dtype(const Inputs& earlier, const Inputs& now) {
  const auto changed = std::ranges::mismatch(earlier, now, {}, &Tensor::dtype, &Tensor::dtype).in1;
  return changed == earlier.end() ? std::nullopt : std::optional(changed->dtype());
}

/// Other floats are what the reference is surest to accept.
Inputs create_other_inputs(const PlanSetup& setup, std::uint64_t seed) {
  const auto is_feature = [](const InputProfile& input) { return input.role == InputProfile::Role::feature; };
  const bool has_features = std::ranges::any_of(setup.profile, is_feature);
  Inputs inputs = setup.example;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const InputProfile& input = setup.profile[k];
    if (has_features ? is_feature(input) : input.role != InputProfile::Role::fixed)
      inputs[k] = generate_values(input, inputs[k], inputs[k].shape(), Random(seed, k));
  }
  return inputs;
}

Tensor transpose_storage(const Tensor& tensor) {
  if (tensor.rank() < 2) return tensor;
  Shape strides = tensor.clone().strides();
  const std::size_t last = tensor.rank() - 1;
  strides[last - 1] = strides[last];
  strides[last] *= tensor.shape()[last - 1];
  return copy_with_strides(tensor, strides);
}

/// As a slice of a wider tensor: with a gap after each row, and at an offset that is not aligned.
Tensor add_row_gaps(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.size() == 0) return tensor;
  const auto size = static_cast<std::int64_t>(item_size(tensor.dtype()));
  Shape wide = tensor.shape();
  wide.at(tensor.rank() - 1) += 3;
  return copy_with_strides(
      tensor, tensor.rank() == 1 ? Shape{2 * size} : Tensor(tensor.dtype(), wide, {}, nullptr, nullptr).strides(),
      size);
}

/// As expand() gives it: every row is the first, in the same memory.
Tensor expand_first_row(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.size() == 0) return tensor;
  const Tensor packed = tensor.contiguous();
  Shape strides = packed.strides();
  strides[0] = 0;
  return packed.as_strided(packed.shape(), strides);
}

/// The last row starts past element 2^31. The memory between rows is never touched.
Tensor spread_rows(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.shape()[0] < 2 || tensor.size() == 0 || is_exact(tensor.dtype())) return tensor;
  Shape strides = tensor.clone().strides();
  const std::int64_t row_stride = ((std::int64_t{1} << 31) / (tensor.shape()[0] - 1) / 16 + 1) * 16;
  strides[0] = std::max(strides[0], row_stride * static_cast<std::int64_t>(item_size(tensor.dtype())));
  return copy_with_strides(tensor, strides);
}

class CallPlanner {
 public:
  explicit CallPlanner(const PlanSetup& setup) : setup_(setup), given_(setup.samples_are_given ? Trial::given : 0) {}

  PlanPart plan() {
    add_short_sequences();
    add_size_sequences();
    add_long_sequences();
    if (setup_.varies_layout) {
      add_layout("transposed", 2, transpose_storage);
      add_layout("slices with gaps", 1, add_row_gaps);
      add_layout("expanded from one row", 2, expand_first_row);
      if (setup_.tries_large_offsets) add_layout("spread over more than 2^31 elements", 1, spread_rows);
    }
    return std::move(part_);
  }

 private:
  template <class Create>
  PlannedTrial& add(Rank rank, const std::string& when, const std::string& goal, const Create& create) {
    return part_.trials.emplace_back(
        when, std::vector{goal},
        [when, create, &setup = setup_](std::uint64_t seed) {
          Trial trial = create(setup, seed);
          trial.when = when;
          return trial;
        },
        rank);
  }

  void add_short_sequences() {
    const unsigned traits = given_;
    add(Rank::always, "the same inputs come a second time", "a repeated call",
        [traits](const PlanSetup& setup, std::uint64_t) { return Trial{setup.example, {setup.example}, "", traits}; });
    add(Rank::always, "the example comes again after other values", "a call after other values",
        [](const PlanSetup& setup, std::uint64_t seed) {
          return Trial{setup.example, {setup.example, create_other_inputs(setup, seed)}};
        });
    for (std::size_t k = 1; k < std::min(setup_.samples.size(), max_varied); ++k) {
      // A session has one set of arguments that are not tensors, so the sample runs with the example's.
      add(Rank::always, text("sample {} follows the example", k + 1), "a call after another sample",
          [traits, k](const PlanSetup& setup, std::uint64_t) {
            const Inputs other = setup.samples[k]();
            return Trial{.inputs = other,
                         .history = {setup.example},
                         .traits = traits,
                         .earlier_dtype = get_earlier_dtype(setup.example, other)};
          });
      add(Rank::always, text("the example comes again after sample {}", k + 1), "a call after another sample",
          [traits, k](const PlanSetup& setup, std::uint64_t) {
            return Trial{setup.example, {setup.example, setup.samples[k]()}, "", traits};
          });
    }
    if (!setup_.varies_dtype) return;
    add(Rank::always, "the example in float64 follows the example", "a call in float64",
        [](const PlanSetup& setup, std::uint64_t) {
          Inputs wide = setup.example;
          for (Tensor& input : wide)
            input = cast(input, input.dtype() == DType::float32 ? DType::float64 : input.dtype());
          return Trial{.inputs = wide,
                       .history = {setup.example},
                       .traits = Trial::undeclared,
                       .earlier_dtype = get_earlier_dtype(setup.example, wide)};
        });
  }

  void add_size_sequences() {
    for (const auto& [k, axis] :
         setup_.axes.axes | std::views::take(setup_.rank == Rank::always ? 1 : 2) | std::views::enumerate) {
      const Sizes sizes{{k, axis.maximum < 0 ? 2 * axis.size : std::min(2 * axis.size, axis.maximum)}};
      const auto shapes = get_shapes(setup_.example, setup_.axes, sizes);
      if (!shapes) continue;
      const std::string key = join(*shapes, " ", [](const Shape& shape) { return join(shape, "x"); });
      const auto resize = [sizes](const PlanSetup& setup, std::uint64_t seed) {
        return resize_inputs(setup.example, setup.profile, setup.axes, sizes, seed);
      };
      add(Rank::always, text("the example comes again after a larger {}", axis.label), "a call after another size",
          [resize](const PlanSetup& setup, std::uint64_t seed) {
            return Trial{setup.example, {setup.example, resize(setup, seed)}, "", Trial::new_shape};
          })
          .key += key;
      if (setup_.rank == Rank::always) continue;
      add(Rank::usual, text("a larger {} follows the example", axis.label), "a call after another size",
          [resize](const PlanSetup& setup, std::uint64_t seed) {
            return Trial{resize(setup, seed), {setup.example}, "", Trial::new_shape};
          })
          .key += key;
    }
  }

  /// A cache can be as long as any constant that a side holds.
  void add_long_sequences() {
    const std::int64_t limit = setup_.rank == Rank::thorough ? max_calls : max_costly_calls;
    std::set<std::int64_t> lengths{4, 5, 9};
    if (setup_.rank != Rank::always) lengths.insert({8, 17});
    std::int64_t longest = 0;
    for (const ModelConstants::Size& constant : setup_.constants.sizes) {
      if (constant.value + 2 > limit) continue;
      longest = std::max(longest, constant.value + 2);
      if (constant.value <= 64 && setup_.rank == Rank::thorough) lengths.insert({constant.value, constant.value + 1});
    }
    if (longest > 9) lengths.insert(longest);
    for (const std::int64_t length : lengths) {
      add(Rank::usual, text("it is call {} of a sequence", length), text("a sequence of {} calls", length),
          [length](const PlanSetup& setup, std::uint64_t seed) {
            // A few distinct inputs are enough, and keep the memory of a long sequence small.
            std::vector<Inputs> distinct;
            for (std::int64_t k = 0; k < std::min<std::int64_t>(length, 7); ++k)
              distinct.push_back(create_other_inputs(setup, seed + k));
            Trial trial{distinct[(length - 1) % 7]};
            for (std::int64_t k = 0; k + 1 < length; ++k) trial.history.push_back(distinct[k % 7]);
            return trial;
          })
          .condition = PlannedTrial::Condition::has_state;
    }
  }

  void add_layout(const std::string& layout, std::size_t min_rank, Tensor (*convert)(const Tensor&)) {
    if (std::ranges::none_of(setup_.example,
                             [&](const Tensor& input) { return input.rank() >= min_rank && input.size() > 1; }))
      return;
    add(Rank::usual, "the inputs are " + layout, "layout: " + layout, [convert](const PlanSetup& setup, std::uint64_t) {
      return Trial{
          setup.example | std::views::transform(convert) | std::ranges::to<Inputs>(), {}, "", Trial::undeclared};
    });
  }

  const PlanSetup& setup_;
  unsigned given_;
  PlanPart part_;
};

}  // namespace

PlanPart plan_calls(const PlanSetup& setup) { return CallPlanner(setup).plan(); }

}  // namespace twinrun
