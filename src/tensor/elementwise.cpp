#include "tensor/elementwise.h"

#include <algorithm>
#include <vector>

#include "base/threads.h"
#include "tensor/elements.h"

namespace twinrun {

template <class Real>
Totals for_each_block(std::span<const Tensor> inputs, const Tensor* output, const BlockFunction<Real>& process) {
  constexpr Index block_size = 2048;
  constexpr Index elements_per_thread = 1 << 17;
  constexpr DType native = sizeof(Real) == 4 ? DType::float32 : DType::float64;
  std::vector<Tensor> sources;
  for (const Tensor& input : inputs) sources.push_back(input.contiguous().as_real());
  const Tensor target = output != nullptr ? output->as_real() : sources.front();
  const Index block_count = (target.size() + block_size - 1) / block_size;
  const auto thread_count = std::clamp<Index>(target.size() / elements_per_thread, 1, thread_limit());
  const auto get_address = [](const Tensor& tensor, Index start) {
    return tensor.data() + (start * item_size(tensor.dtype()));
  };
  std::vector<Totals> thread_totals(thread_count);
  in_parallel(thread_count, [&](Index thread) {
    const auto buffer = std::make_unique_for_overwrite<Real[]>((sources.size() + 1) * block_size);
    std::vector<const Real*> blocks(sources.size());
    for (Index block = block_count * thread / thread_count; block < block_count * (thread + 1) / thread_count;
         ++block) {
      const Index start = block * block_size;
      const Index count = std::min(block_size, target.size() - start);
      for (std::size_t k = 0; k < sources.size(); ++k) {
        const std::byte* source = get_address(sources[k], start);
        const bool is_direct =
            sources[k].dtype() == native && reinterpret_cast<std::uintptr_t>(source) % sizeof(Real) == 0;
        if (!is_direct) decode(sources[k].dtype(), source, count, &buffer[(k + 1) * block_size]);
        blocks[k] = is_direct ? reinterpret_cast<const Real*>(source) : &buffer[(k + 1) * block_size];
      }
      const bool is_direct = output != nullptr && target.dtype() == native;
      process(start, count, blocks.data(), is_direct ? reinterpret_cast<Real*>(get_address(target, start)) : &buffer[0],
              thread_totals[thread]);
      if (output != nullptr && !is_direct) encode(target.dtype(), &buffer[0], count, get_address(target, start));
    }
  });
  Totals totals;
  for (const Totals& part : thread_totals) add_totals(totals, part);
  return totals;
}
template Totals for_each_block(std::span<const Tensor>, const Tensor*, const BlockFunction<float>&);
template Totals for_each_block(std::span<const Tensor>, const Tensor*, const BlockFunction<double>&);

}  // namespace twinrun
