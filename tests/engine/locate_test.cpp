#include <cmath>
#include <numeric>
#include <set>

#include "diagnose/minimize.h"
#include "diagnose/pairing.h"
#include "support.h"

namespace twinrun {
namespace {

/// Each node adds the sine of an earlier value to the last one. Nodes in `bent` are 1% off.
class Chain : public GraphInterpreter {
 public:
  explicit Chain(int depth, std::vector<int> bent = {}) : bent_(std::move(bent)) {
    graph_.values.resize(depth + 1);
    for (int k = 0; k < depth; ++k)
      graph_.nodes.push_back({.op = "Sin",
                              .name = std::to_string(k),
                              .attributes = Value::Map{},
                              .inputs = {k, k / 8 * 8},
                              .outputs = {k + 1}});
    graph_.inputs = {0};
    graph_.outputs = depth;
  }

  const Graph& graph() const override { return graph_; }

  Value::List run_node(int node, const Value::List& inputs) override {
    ++runs;
    std::vector<double> values = to_doubles(inputs[0].get<Tensor>());
    const std::vector<double> earlier = to_doubles(inputs[1].get<Tensor>());
    for (std::size_t k = 0; k < values.size(); ++k)
      values[k] += std::sin(earlier[k] + node) * (std::ranges::count(bent_, node) > 0 ? 0.101 : 0.1);
    return {tensor_of(values)};
  }

  int runs = 0;

 private:
  Graph graph_;
  std::vector<int> bent_;
};

TEST(Trace, GivesTheSameValuesWhateverItsBudget) {
  const Inputs inputs{random_tensor({512})};
  const Trace whole(std::make_shared<Chain>(40), inputs);
  expect_property([&] {
    const Trace small(std::make_shared<Chain>(40), inputs, {}, *rc::gen::inRange<std::size_t>(0, 20000));
    for (const int value_id : *rc::gen::container<std::vector<int>>(6, rc::gen::inRange(0, 41)))
      RC_ASSERT(identical(small.tensor(value_id), whole.tensor(value_id)));
  });
}

TEST(Trace, HoldsLittleAndRunsOnceMoreToBeReadInOrder) {
  const auto chain = std::make_shared<Chain>(200);
  const Trace trace(chain, {random_tensor({512})}, {}, 16384);
  for (int value_id = 0; value_id <= 200; ++value_id) {
    trace.value(value_id);
    ASSERT_LE(trace.bytes_held(), 16384U);
  }
  EXPECT_LE(chain->runs, 400);
}

TEST(Pairing, BlamesEachBentNodeAndNoOther) {
  expect_property([](std::uint64_t seed) {
    const std::vector<int> bent{*rc::gen::inRange(0, 14), *rc::gen::inRange(16, 30)};
    const Trace trace(std::make_shared<Chain>(30), {random_tensor({300}, seed)}, {2, std::nullopt, seed},
                      *rc::gen::element<std::size_t>(4000, Trace::default_budget));
    Chain candidate(30, bent);
    std::vector<int> blamed;
    for (const Region& region : pair_values(trace, candidate, {{30, 30}}, 1).regions)
      std::ranges::copy(region.candidate_nodes, std::back_inserter(blamed));
    RC_ASSERT(blamed == bent);
  });
}

TEST(Pairing, RunsTheReferenceAgainOnlyWhereTheCandidateLacksItsValue) {
  const auto chain = std::make_shared<Chain>(200);
  const Trace trace(chain, {random_tensor({512})}, {1, std::nullopt, 0}, 65536);
  EXPECT_EQ(chain->runs, 400);
  Chain candidate(200, {100});
  EXPECT_EQ(pair_values(trace, candidate, {{200, 200}}, 1).regions.size(), 1U);
  EXPECT_LE(chain->runs, 420);
}

TEST(Pairing, KnownFaultAccountsForItselfAndHidesNoOther) {
  const auto trace_on = [](std::uint64_t seed) {
    return Trace(std::make_shared<Chain>(30), {random_tensor({300}, seed)}, {2, std::nullopt, seed});
  };
  Chain first(30, {12});
  const std::vector<FaultBoundary> fault_boundaries{
      pair_values(trace_on(1), first, {{30, 30}}, 1).regions.at(0).fault_boundary.value_or(FaultBoundary{})};
  EXPECT_EQ(known_fault(trace_on(2), first, {{30, 30}}, fault_boundaries), 0U);
  for (const int other : {3, 11, 13, 29}) {
    Chain both(30, {12, other});
    EXPECT_EQ(known_fault(trace_on(2), both, {{30, 30}}, fault_boundaries), std::nullopt) << other;
  }
}

TEST(Minimise, KeepsExactlyWhatIsNeeded) {
  expect_property([] {
    const auto needed = *rc::gen::nonEmpty(
        rc::gen::resize(4, rc::gen::container<std::set<int>>(rc::gen::resize(100, rc::gen::inRange(0, 60)))));
    std::vector<int> all(60);
    std::iota(all.begin(), all.end(), 0);
    RC_ASSERT(minimize(all, 1000, [&](const std::vector<int>& rest) { return std::ranges::includes(rest, needed); }) ==
              std::vector(needed.begin(), needed.end()));
  });
}

}  // namespace
}  // namespace twinrun
