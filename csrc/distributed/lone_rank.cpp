// Collectives for `softnpu run --dry --ranks N`, where the other ranks do not exist. Each is taken
// to be this rank's twin, which sends what this one would.

#include "distributed/lone_rank.h"

namespace softnpu {
namespace {

void reduce_copies(const at::Tensor& total, const at::Tensor& term, int copies,
                   c10d::ReduceOp::RedOpType reduction) {
  total.copy_(term.reshape(total.sizes()));
  if (total.scalar_type() == at::kBool && reduction != c10d::ReduceOp::BXOR) return;
  switch (reduction) {
    case c10d::ReduceOp::SUM:
    case c10d::ReduceOp::PREMUL_SUM:
      return void(total.mul_(copies));
    case c10d::ReduceOp::PRODUCT:
      return void(total.pow_(copies));
    case c10d::ReduceOp::BXOR:
      if (copies % 2 == 0) total.zero_();
      return;
    default:
      return;
  }
}

}  // namespace

bool run_among_twins(const Transfer& transfer, int rank) {
  const at::Tensor& own = transfer.input.defined() ? transfer.input : transfer.sends.at(rank);
  const int ranks = static_cast<int>(transfer.sends.size());
  if (transfer.reduction) {
    if (transfer.reduced.defined())
      reduce_copies(transfer.reduced, own, ranks, *transfer.reduction);
    return true;
  }
  // A twin of this rank would broadcast what this one holds already.
  if (transfer.collective == Collective::kBroadcast) return true;
  for (const at::Tensor& target : transfer.receives) {
    if (!target.defined()) continue;
    if (!own.defined() || own.numel() != target.numel()) return false;
    if (target.data_ptr() != own.data_ptr()) target.copy_(own.reshape(target.sizes()));
  }
  return true;
}

}  // namespace softnpu
