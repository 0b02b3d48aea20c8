#include "twinrun/runner.h"

#include <utility>

namespace twinrun {
namespace {

class RunnerSession : public Session {
 public:
  RunnerSession(Runner& runner, std::uint64_t seed, int sample) : runner_(runner), seed_(seed), sample_(sample) {}

  Result<Outcome> run(const Inputs& inputs, double timeout) override {
    try {
      return runner_.run({inputs, seed_, std::exchange(is_fresh_, false), timeout, sample_});
    } catch (const ModelError& error) {
      return std::unexpected(error);
    }
  }

 private:
  Runner& runner_;
  std::uint64_t seed_;
  int sample_;
  bool is_fresh_ = true;
};

}  // namespace

std::unique_ptr<Session> Runner::create_session(std::uint64_t seed, int sample) {
  return std::make_unique<RunnerSession>(*this, seed, sample);
}

}  // namespace twinrun
