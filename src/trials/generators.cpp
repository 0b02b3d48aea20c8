#include "trials/generators.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "tolerance/trial.h"

namespace twinrun {
namespace {

using Role = InputProfile::Role;
using Context = const GeneratorContext&;
using Factory = std::function<ValuePattern(Context)>;
using enum InputGenerator::InputRoles;
using enum InputGenerator::Group;
using enum Rank;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr unsigned whole_numbers = indices | counts | integers;

Factory use(ValuePattern::Kind kind, double a = 1, double b = 0) {
  return [=](Context) { return ValuePattern{kind, a, b}; };
}
Factory fill(double constant) { return use(ValuePattern::affine, 0, constant); }
Factory multiply(double factor) { return use(ValuePattern::affine, factor); }
/// `b` is in units of the input's scale.
Factory offset(ValuePattern::Kind kind, double a, double b) {
  return [=](Context c) { return ValuePattern{kind, a, b * c.input.scale()}; };
}
Factory draw_signed(double factor) {
  return [=](Context c) {
    return ValuePattern{ValuePattern::normal,
                        factor * std::max(c.input.scale(), is_exact(c.example.dtype()) ? 4.0 : 0.0)};
  };
}
Factory choose(double share, std::vector<double> choices) {
  return [share, choices = std::move(choices)](Context c) { return create_choice_pattern(c, share, choices); };
}
/// Whole numbers of up to `bits` bits, or as many as leave the type room for a few sums.
Factory draw_wide(int bits, bool has_signs) {
  return [=](Context c) {
    const DType dtype = c.example.dtype();
    const double top = std::min(std::ldexp(1.0, bits), highest(dtype) / (item_size(dtype) > 1 ? 16 : 1));
    return ValuePattern{has_signs ? ValuePattern::signed_uniform : ValuePattern::uniform, top / 4, top};
  };
}

ValuePattern zero_last_slice(Context c) {
  const Tensor real = c.example.as_real();
  const std::int64_t slices = real.rank() == 0 ? 1 : real.shape()[0];
  const std::int64_t length = slices > 1 ? real.size() / slices : (real.rank() == 0 ? 1 : real.shape().back());
  return {.kind = ValuePattern::zero_tail, .forced_index = real.size() - length};
}
ValuePattern choose_extremes(Context c) {
  return create_choice_pattern(c, 1, {c.input.role == Role::index ? 0 : c.input.low, get_top_index(c.input)});
}
ValuePattern repeat_value(Context c) {
  const double low = c.input.role == Role::index ? std::max(c.input.low, 0.0) : c.input.low;
  return {ValuePattern::affine, 0, std::floor(c.random.uniform(low, std::max(low, c.input.high) + 1))};
}
ValuePattern count_from_end(Context c) {
  return {ValuePattern::affine, 1, c.input.valid && c.input.valid->low >= 0 ? 0 : -get_top_index(c.input) - 1};
}
ValuePattern ascend(Context c) {
  const double width = c.input.high > c.input.low ? c.input.high - c.input.low : c.input.scale();
  return {ValuePattern::ramp, c.input.low, width / static_cast<double>(c.example.as_real().size())};
}

std::vector<InputGenerator> create_fixed_generators() {
  using enum ValuePattern::Kind;
  const Factory fresh = multiply(1);
  const Factory outlier = [](Context c) { return create_choice_pattern(c, 0, {200 * c.input.scale()}); };
  const Factory ignored = [](Context c) { return create_choice_pattern(c, 0.4, {c.input.ignored.value_or(0)}); };
  constexpr unsigned special = Trial::special;
  return {
      {always, alone, anything, "has other values than the example's", fresh, 1, Trial::typical},
      {always, alone, masks, "masks out the end of some rows", use(padded_mask)},
      {always, alone, features, "is 1000 times smaller than the example", multiply(1e-3)},
      {always, alone, features, "is 10 times larger than the example", multiply(10), 10},
      {always, alone, features, "has only negative values", offset(magnitude, -1, -0.125)},
      {always, alone, whole_numbers, "repeats one value", repeat_value},
      {always, alone, features, "is all zero", fill(0)},
      {always, alone, features, "is 100 times larger than the example", multiply(100), 100},
      {always, alone, integers, "has negative values", draw_signed(1)},
      {always, alone, indices | counts, "holds its least and greatest values", choose_extremes},
      {always, alone, labels, "holds the ignored index", ignored},
      {always, alone, features, "has many zeros", choose(0.5, {0})},
      {always, alone, masks, "masks out elements at random", use(random_mask, 0.5)},

      {usual, extra, features, "has other values than the example's", fresh, 1, Trial::typical},
      {usual, ordinary, features, "has whole and half numbers, with ties", use(halves)},
      {usual, alone, features, "holds a NaN", choose(0, {nan}), 1, special},
      {usual, non_finite, features, "holds infinities", choose(0.3, {HUGE_VAL, -HUGE_VAL}), 1, special},
      {usual, ordinary, features, "has values of both signs", draw_signed(1)},
      {usual, ordinary, features, "is constant", offset(affine, 0, 0.7310585786)},
      {usual, ordinary, features, "has a slice of zeros", zero_last_slice},
      {usual, alone, features, "is offset by 10 times its size", offset(affine, 1, 10), 10},
      {usual, small, features, "is a million times smaller than the example", multiply(1e-6), 1e-6},
      {usual, alone, masks, "masks out a whole row", use(strict_causal_mask)},
      {usual, alone, masks, "masks out nothing", use(random_mask, 1)},
      {usual, alone, indices, "has negative indices", count_from_end},
      {usual, extra, whole_numbers, "has other values than the example's", fresh},
      {usual, ordinary, whole_numbers, "has zeros", choose(0.4, {0})},
      {usual, large, integers, "has large values, past 2^24 if its type allows", draw_wide(27, false)},

      {thorough, extra, masks, "masks out everything", use(random_mask, 0)},
      {thorough, ordinary, features, "has only positive values", use(magnitude)},
      {thorough, ordinary, features, "is 3 times larger than the example", multiply(3), 3},
      {thorough, large, features, "has values of both signs, 20 times larger than the example's", draw_signed(20), 20},
      {thorough, large, features, "has values of both signs, 200 times larger than the example's", draw_signed(200),
       200},
      {thorough, small, features, "has values of both signs, 10,000 times smaller than the example's",
       draw_signed(1e-4), 1e-4},
      {thorough, ordinary, features, "is 30 times smaller than the example", multiply(1.0 / 30)},
      {thorough, small, features, "is a billion times smaller than the example", multiply(1e-9), 1e-9},
      {thorough, large, features, "is offset by 100 times its size", offset(affine, 1, 100), 100},
      {thorough, large, features, "is offset by -150 times its size", offset(affine, 1, -150), 150},
      {thorough, large, features, "is offset by -10 times its size", offset(affine, 1, -10), 10},
      {thorough, ordinary, features, "is all ones", fill(1)},
      {thorough, ordinary, features, "holds only -1, 0 and 1", choose(1, {-1, -0.0, 0, 1})},
      {thorough, extra, features, "has whole and half numbers, with ties", use(halves)},
      {thorough, large, features, "has values of very different sizes", use(spread), 64},
      {thorough, large, features, "has one outlier", outlier, 200},
      {thorough, ordinary, features | whole_numbers, "is sorted", ascend},
      {thorough, extra, features, "holds NaN in many places", choose(0.35, {nan}), 1, special},
      {thorough, extra, features, "holds a NaN", choose(0, {nan}), 1, special},
      {thorough, extra, features, "is all infinite", fill(HUGE_VAL), 1, special},
      {thorough, extra, features, "is all minus infinity", fill(-HUGE_VAL), 1, special},
      {thorough, non_finite, features, "holds minus infinity", choose(0.3, {-HUGE_VAL}), 1, special},
      {thorough, alone, features, "is 10,000 times larger than the example", multiply(1e4), 1e4, special},
      {thorough, extra, features, "is a million times larger than the example", multiply(1e6), 1e6, special},
      {thorough, extra, features, "is near the end of its type's range", multiply(1e25), 1e25, special},
      {thorough, ordinary, whole_numbers, "is all zero", fill(0)},
      {thorough, ordinary, whole_numbers, "is all ones", fill(1)},
      {thorough, extra, whole_numbers, "has small values of both signs", choose(1, {-3, -2, -1, 0, 1, 2, 3})},
      {thorough, extra, whole_numbers, "is a little larger than the example", use(affine, 2, 1)},
      {thorough, extra, whole_numbers, "has other values than the example's", fresh},
      {thorough, large, integers, "has only negative values", use(magnitude, -1, -1)},
      {thorough, large, integers, "has large values, in the thousands if its type allows", draw_wide(13, true)},
      {thorough, large, integers, "has large values, past 2^32 if its type allows", draw_wide(36, true)},
      {thorough, extra, anything, "has other values than the example's", fresh, 1, Trial::typical},
  };
}

/// `is_read` says that the model's own logic looks at floats, where only a whole input can cross a threshold.
void add_threshold_generators(std::vector<InputGenerator>& generators, double at, bool is_compared, Rank rank,
                              bool is_read) {
  const double growth = std::abs(at);
  const InputGenerator::Group group = growth > 10 ? large : (growth < 1e-3 ? small : ordinary);
  const InputGenerator::Group whole = is_read && is_compared ? alone : extra;
  const std::vector<double> around{at, at, at * 1.01, at * 0.99, at * 2, at / 2, at + 1, at - 1, -at};
  generators.push_back({rank, is_compared ? group : extra, features | whole_numbers,
                        text("has values at and around {:g}", at), choose(0.7, around), growth});
  generators.push_back({thorough, extra, features | whole_numbers, text("is {:g} everywhere", at), fill(at), growth});
  generators.push_back({thorough, whole, features | integers, text("is past {:g} everywhere", at),
                        use(ValuePattern::uniform, 1.1 * at, 2 * at), growth});
  // Whichever element or mean is read, it then lies in a narrow band.
  for (const double near : is_read ? std::vector{at * 1.01, at * 0.99} : std::vector<double>{})
    generators.push_back({thorough, whole, features, text("is {:g} everywhere", near), fill(near), growth});
}

}  // namespace

bool InputGenerator::applies_to(const InputProfile& input) const {
  if (input.role == Role::fixed) return false;
  if (roles == labels) return input.ignored.has_value();
  // Where only some values are valid, the others would all be clamped to one.
  if (input.valid && (traits & Trial::special) != 0) return false;
  return (roles & (1U << std::to_underlying(input.role))) != 0 || (roles == masks && input.might_be_mask);
}

ValuePattern create_choice_pattern(Context context, double share, const std::vector<double>& choices) {
  ValuePattern pattern{
      .kind = ValuePattern::choice,
      .a = share,
      .forced_index = context.random.below(std::max<std::int64_t>(1, context.example.as_real().size())),
      .choice_count = std::min(static_cast<int>(choices.size()), ValuePattern::max_choices)};
  std::copy_n(choices.begin(), pattern.choice_count, pattern.choices);
  return pattern;
}

std::vector<InputGenerator> create_generators(const Profile& profile, const ModelConstants& constants) {
  std::vector<InputGenerator> generators = create_fixed_generators();
  const bool is_read = std::ranges::any_of(
      profile, [](const InputProfile& input) { return input.is_read && input.role == Role::feature; });
  for (std::size_t k = 0; k < constants.thresholds.size(); ++k)
    add_threshold_generators(generators, constants.thresholds[k], k < constants.compared_count,
                             k < 2 ? usual : thorough, is_read);
  // A sum or a norm passes its threshold long before an element does.
  for (const double sign : is_read ? std::vector{1.0, -1.0} : std::vector<double>{}) {
    const Factory utmost = [sign](Context c) {
      const double top = sign * 1000 * (c.input.largest > 0 ? c.input.largest : 1);
      return ValuePattern{ValuePattern::uniform, 0.5 * top, 0.99 * top};
    };
    generators.push_back(
        {usual, alone, features,
         text("is {} and hundreds of times larger than the example", sign > 0 ? "positive" : "negative"), utmost,
         1000});
  }
  return generators;
}

}  // namespace twinrun
