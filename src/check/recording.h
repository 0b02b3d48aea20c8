#pragma once

#include "check/reference_source.h"
#include "formats/recording.h"

namespace twinrun {

/// The names of a trial's traits in a recording, so that the stored form does not depend on their bits.
inline constexpr auto trait_names = std::to_array<std::pair<std::string_view, Trial::Trait>>({
    {"given", Trial::given},
    {"typical", Trial::typical},
    {"new_shape", Trial::new_shape},
    {"special", Trial::special},
    {"declared_shape", Trial::declared_shape},
});

/// A reference of which only a recording is left. Its methods throw UsageError if the file is damaged.
class RecordedReference : public ReferenceSource {
 public:
  RecordedReference(std::filesystem::path path, const Bytes& file, const CheckOptions& options);

  Reference& reference() override { return *reference_; }
  const ModelAnalysis& get_analysis() const override { return analysis_; }
  Trial get_example() const override { return trial(0); }
  std::optional<std::set<std::size_t>> find_constant_results() override;
  std::string get_objection(const std::string& precision) const override;
  Plan create_plan(const Candidate* candidate, const ModelAnalysis& analysis,
                   const std::vector<DifferingWeight>& weights) override;
  Result<std::shared_ptr<Baseline>> create_baseline(const Trial& trial) override;

  std::vector<int> trial_numbers() const;
  Trial trial(int number) const;
  const std::vector<InputSpec>& specs() const { return reference_->runner().description().inputs; }
  std::uint64_t seed() const { return seed_; }

 private:
  Baseline::Properties read_properties(const Value& stored, Baseline& baseline) const;
  void read_bounds(const Value& stored, Baseline& baseline) const;

  std::filesystem::path path_;
  RecordingReader reader_;
  std::map<int, const Value*> trials_;
  std::optional<Reference> reference_;
  ModelAnalysis analysis_;
  std::vector<std::string> precisions_;
  std::shared_ptr<Baseline> example_baseline_;
  std::uint64_t seed_ = 0;
};

}  // namespace twinrun
