#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "trials/planned_trial.h"

namespace twinrun {
namespace {

using enum Rank;

/// The largest size that an axis is grown to. Attention takes memory by its square.
constexpr std::int64_t max_size = 8193;
/// The most sizes that are tried for the sake of branches.
constexpr std::size_t max_branch_trials = 16;

class SizePlanner {
 public:
  explicit SizePlanner(const PlanSetup& setup) : setup_(setup), axes_(setup.axes.axes) {}

  PlanPart plan() {
    for (std::size_t k = 0; k < std::min(axes_.size(), max_varied); ++k) {
      add_ends(k);
      add_constants(k);
      if (setup_.is_opaque) add_tiles(k);
    }
    const std::size_t limit = part_.trials.size() + max_branch_trials;
    for (const Branch& branch : setup_.constants.size_branches) {
      if (part_.trials.size() < limit) add_branch(branch);
    }
    if (axes_.size() > 1) add_all_axes();
    if (setup_.is_opaque) add_large_grids();
    if (setup_.tries_large_offsets && !axes_.empty()) add_large_offsets();
    return std::move(part_);
  }

 private:
  /// An input may grow to 16 times its size, or to a million elements; that of a costly model to 65,536.
  bool is_affordable(const Sizes& sizes) const {
    const auto shapes = get_shapes(setup_.example, setup_.axes, sizes);
    const auto is_too_long = [&](const auto& entry) {
      return entry.second > std::max(max_size, 16 * axes_[entry.first].size);
    };
    if (!shapes || std::ranges::any_of(sizes, is_too_long)) return false;
    for (const auto& [shape, example] : std::views::zip(*shapes, setup_.example)) {
      const double count = std::ranges::fold_left(shape, 1.0, std::multiplies());
      if (count > 16 * static_cast<double>(example.size()) && count > (setup_.rank == always ? 0x1p16 : 0x1p20))
        return false;
    }
    return true;
  }

  bool is_in_range(std::size_t k, std::int64_t size) const {
    return size >= std::max<std::int64_t>(axes_[k].minimum, 0) && (axes_[k].maximum < 0 || size <= axes_[k].maximum);
  }

  /// One axis at `size`. If that is too large, the other axes shrink to make room.
  Sizes grow(std::size_t k, std::int64_t size, bool must_shrink = false) const {
    Sizes sizes{{k, size}};
    if (!must_shrink && is_affordable(sizes)) return sizes;
    for (std::size_t other = 0; other < axes_.size(); ++other) {
      const std::int64_t small = std::max<std::int64_t>(3, axes_[other].minimum);
      if (axes_[other].size > small) sizes.emplace(other, small);
    }
    return sizes;
  }

  /// Null if the sizes are the example's, outside a declared range, too large, or of a rank that does not run.
  PlannedTrial* add(Rank rank, const Sizes& sizes, std::vector<std::string> goals = {}, bool ignores_cost = false) {
    const auto is_usual = [&](const auto& entry) { return entry.second == axes_[entry.first].size; };
    const auto is_allowed = [&](const auto& entry) { return is_in_range(entry.first, entry.second); };
    if ((rank > setup_.rank && goals.empty()) || std::ranges::all_of(sizes, is_usual) ||
        !std::ranges::all_of(sizes, is_allowed) ||
        !(ignores_cost ? get_shapes(setup_.example, setup_.axes, sizes).has_value() : is_affordable(sizes)))
      return nullptr;
    const std::string key =
        join(*get_shapes(setup_.example, setup_.axes, sizes), " ", [](const Shape& shape) { return join(shape, "x"); });
    if (const auto known = std::ranges::find(part_.trials, key, &PlannedTrial::key); known != part_.trials.end()) {
      known->rank = std::min(known->rank, rank);
      known->goals.append_range(goals);
      known->condition = PlannedTrial::Condition::always;
      return nullptr;
    }
    unsigned traits = Trial::new_shape | Trial::declared_shape;
    for (const auto& [k, size] : sizes) {
      if (size == 0) traits |= Trial::special;
      if (axes_[k].is_inferred) traits |= Trial::undeclared;
      // Exporters specialize the sizes 0 and 1, unless the range says otherwise.
      if (!axes_[k].is_declared || (axes_[k].minimum < 0 && std::min(size, axes_[k].size) < 2))
        traits &= ~Trial::declared_shape;
    }
    const std::string when = join(sizes, " and ", [&](const auto& entry) {
      return text("{} has size {}", axes_[entry.first].label, entry.second);
    });
    return &part_.trials.emplace_back(
        key, std::move(goals),
        [&setup = setup_, sizes, when, traits](std::uint64_t seed) {
          return Trial{resize_inputs(setup.example, setup.profile, setup.axes, sizes, seed), {}, when, traits};
        },
        rank);
  }

  void exclude(std::string goal, const std::string& cause) {
    if (std::ranges::contains(part_.excluded_goals, goal, &CoverageGoal::name)) return;
    part_.excluded_goals.push_back(
        {std::move(goal), false, false,
         cause + ", and so large a trial costs too much. To check it, give such a sample with --inputs"});
  }

  /// Whether one of the first samples has an axis at `size` or more.
  bool is_reached_by_sample(std::size_t k, std::int64_t size) const {
    const auto [input, axis] = axes_[k].locations[0];
    return std::ranges::any_of(setup_.samples | std::views::take(64), [&](const SampleLoader& load_sample) {
      const Tensor tensor = load_sample()[input];
      return axis < tensor.rank() && tensor.shape()[axis] >= size;
    });
  }

  void add_ends(std::size_t k) {
    const DynamicAxis& axis = axes_[k];
    const std::int64_t n = axis.size;
    const auto add_goal = [&](Rank rank, std::int64_t size) {
      add(rank, grow(k, size), {text("{} at {}", axis.label, size)});
    };
    add_goal(always, n + 1);
    add_goal(always, std::max<std::int64_t>(1, axis.minimum));
    axes_.size() == 1 ? add_goal(always, 2 * n) : void(add(thorough, {{k, 2 * n}}));
    for (const std::int64_t size : {(2 * n) + 3, n - 1, std::int64_t{2}}) add(usual, {{k, size}});
    add_goal(usual, 0);
    for (const std::int64_t size : {std::int64_t{3}, n / 2, n + 2, (8 * n) + 1}) add(thorough, {{k, size}});
    if (axis.maximum < 0 || is_reached_by_sample(k, axis.maximum)) return;
    add_goal(usual, axis.maximum);
    if (!is_affordable(grow(k, axis.maximum)))
      exclude(text("{} at {}", axis.label, axis.maximum), "that is its declared maximum");
  }

  /// One trial past the largest constant is past all. A smaller one follows only if the reference rejects that.
  void add_constants(std::size_t k) {
    std::vector<ModelConstants::Size> constants = setup_.constants.sizes;
    std::ranges::sort(constants, std::greater(), &ModelConstants::Size::value);
    const auto get_goal = [&](const ModelConstants::Size& constant) {
      return text("{} past {}", axes_[k].label, constant.value);
    };
    const auto is_goal = [&](const ModelConstants::Size& constant) {
      return constant.value >= axes_[k].size && is_in_range(k, constant.value + 1);
    };
    for (const ModelConstants::Size& constant : constants) {
      for (const std::int64_t size : {constant.value + 1, constant.value, constant.value - 1})
        add(thorough, {{k, size}});
    }
    for (auto constant = constants.begin(); constant != constants.end(); ++constant) {
      const Sizes sizes = grow(k, constant->value + 1, setup_.rank == always);
      const Tensor& input = setup_.example[axes_[k].locations[0].first];
      const bool is_cheap =
          setup_.rank != always || (constant->value <= 1024 &&
                                    input.size() / std::max<std::int64_t>(axes_[k].size, 1) * constant->value <= 8192);
      if (!is_goal(*constant) || (!constant->is_bound && !is_cheap)) continue;
      if (!is_affordable(sizes)) {
        if (constant->is_bound && !is_reached_by_sample(k, constant->value + 1))
          exclude(get_goal(*constant), "a side compares a size with that");
        continue;
      }
      PlannedTrial* trial = add(usual, sizes,
                                std::ranges::subrange(constant, constants.end()) | std::views::filter(is_goal) |
                                    std::views::transform(get_goal) | std::ranges::to<std::vector>());
      if (trial != nullptr) trial->condition = PlannedTrial::Condition::goal_is_unmet;
    }
  }

  /// Kernels fail one element past a tile, and past the largest block or grid that their author thought of.
  void add_tiles(std::size_t k) {
    for (const std::int64_t size : {33, 65, 127, 257, 1025, 4097}) {
      const Sizes sizes = grow(k, size, size > 2 * axes_[k].size && size > 256);
      if (is_affordable(sizes)) add(usual, sizes, {text("{} at {}", axes_[k].label, size)});
    }
  }

  /// More blocks than a grid's second and third axis take, and more elements than a capped grid covers. A model may
  /// need memory by the square of such an axis, so these are no goals.
  void add_large_grids() {
    for (std::size_t k = 0; k < std::min(axes_.size(), max_varied); ++k) {
      const auto [input, axis] = axes_[k].locations[0];
      const Tensor& tensor = setup_.example[input];
      if (tensor.rank() == 1 && axes_.size() == 1)
        add(usual, {{k, tensor.device().is_cpu() ? 65537 : (1 << 24) + 1}}, {}, true);
      if (tensor.rank() > 1 && axis == 0 && !tensor.device().is_cpu()) add(usual, grow(k, 65537, true), {}, true);
    }
  }

  void add_large_offsets() {
    const auto get_row_size = [&](const DynamicAxis::Location& location) {
      return setup_.example[location.first].size() / std::max<std::int64_t>(axes_[0].size, 1);
    };
    const std::int64_t row_size =
        std::max<std::int64_t>(1, get_row_size(std::ranges::max(axes_[0].locations, {}, get_row_size)));
    add(usual, {{0, ((std::int64_t{1} << 31) / row_size) + 2}}, {"over 2^31 elements"}, true);
  }

  void add_branch(const Branch& branch) {
    const double growth = branch.bound / branch.value;
    const auto bound = static_cast<std::int64_t>(branch.bound);
    const auto get_multiple = [](double factor) { return static_cast<std::int64_t>(factor) + 1; };
    const std::size_t axis_count = std::min(axes_.size(), max_varied);
    bool is_direct = false;
    for (std::size_t k = 0; k < axis_count; ++k) {
      if (static_cast<double>(axes_[k].size) != branch.value) continue;
      is_direct = true;
      const std::int64_t other_side = branch.is_order ? bound + (growth > 1 ? 1 : -1) : bound;
      const std::string goal =
          text("{} {} {}", axes_[k].label, !branch.is_order ? "at" : (growth > 1 ? "past" : "below"), bound);
      add(usual, {{k, bound}});
      if (!branch.is_order && growth > 16) continue;
      add(always, grow(k, other_side), {goal});
      if (growth < 1 || !branch.is_order) continue;
      // For a model that takes only multiples.
      PlannedTrial* multiple = add(usual, grow(k, axes_[k].size * get_multiple(growth)), {goal});
      if (multiple != nullptr && setup_.rank == always) multiple->condition = PlannedTrial::Condition::goal_is_unmet;
      if (is_in_range(k, other_side) && !is_affordable(grow(k, other_side)) && !is_reached_by_sample(k, other_side))
        exclude(goal, "the model compares it with that at " + short_source(branch.source));
    }
    if (is_direct || !branch.is_order || growth < 1) return;
    // The size was computed: from one axis, or as an area from two.
    const std::string goal = text("a size past {} at {}", bound, short_source(branch.source));
    Sizes together;
    for (std::size_t k = 0; k < axis_count; ++k) {
      add(usual, {{k, axes_[k].size * get_multiple(growth)}}, {goal});
      together.emplace(k, axes_[k].size * get_multiple(std::sqrt(growth)));
    }
    add(usual, together, {goal});
  }

  /// Axes with different names may still have to be equal, or be multiples of something.
  void add_all_axes() {
    for (const auto& [rank, factor, extra] :
         {std::tuple{always, 2, 0}, {usual, 1, 1}, {thorough, 0, 1}, {thorough, 0, 3}}) {
      Sizes sizes;
      for (std::size_t k = 0; k < axes_.size(); ++k) {
        if (const std::int64_t size = (factor * axes_[k].size) + extra; is_in_range(k, size)) sizes.emplace(k, size);
      }
      const bool is_goal = rank == always || (axes_.size() > max_varied && extra == 1);
      add(rank, sizes,
          is_goal
              ? std::vector{text("all axes at {}", factor == 0 ? "1" : (extra == 0 ? "twice their size" : "one more"))}
              : std::vector<std::string>{});
    }
  }

  const PlanSetup& setup_;
  const std::vector<DynamicAxis>& axes_;
  PlanPart part_;
};

}  // namespace

PlanPart plan_sizes(const PlanSetup& setup) { return SizePlanner(setup).plan(); }

}  // namespace twinrun
