#include "distributed/communicator.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "distributed/lone_rank.h"
#include "runtime/error.h"

namespace softnpu {
namespace {

using Reduction = c10d::ReduceOp::RedOpType;

// The transport's tags.
enum Channel { kCollectives, kEvenSlices, kOddSlices, kUpwards, kDownwards };

// A reduction receives this much from each peer at a time, so it is summed while still in cache.
constexpr std::int64_t kSliceBytes = 1 << 20;

class Disagreement : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What one rank tells another before a transfer.
struct Description {
  std::array<char, 96> what{};
  std::int64_t place = 0;
  std::int64_t sends = 0;
  std::int64_t expects = 0;
  bool is_skipped = false;
};

std::int64_t count_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.numel() : 0;
}

Description describe(const Transfer& transfer, int peer) {
  Description description{.place = transfer.place, .is_skipped = transfer.is_skipped};
  transfer.what.copy(description.what.data(), description.what.size() - 1);
  if (transfer.input.defined()) {
    description.sends = description.expects = transfer.input.numel();
  } else {
    description.sends = count_of(transfer.sends.at(peer));
    description.expects =
        count_of(transfer.reduction ? transfer.reduced : transfer.receives.at(peer));
  }
  return description;
}

// Says how two ranks' descriptions for each other differ; empty if they fit.
std::string mismatch(int first, const Description& of_first, int second,
                     const Description& of_second) {
  if (of_first.what != of_second.what) {
    return concat("rank ", first, " called ", of_first.what.data(), ", but rank ", second,
                  " called ", of_second.what.data());
  }
  if (of_first.sends != of_second.expects) {
    return concat("in ", of_first.what.data(), ", rank ", first, " sends ", of_first.sends,
                  " elements to rank ", second, ", which expects ", of_second.expects);
  }
  if (first != second && of_first.place != 0 && of_first.place == of_second.place) {
    return concat("in ", of_first.what.data(), ", ranks ", first, " and ", second,
                  " use the same physical device. Give each its own with torch.npu.set_device, "
                  "and set SOFTNPU_DEVICES to the number of ranks");
  }
  return "";
}

at::Tensor flat(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous().view(-1) : tensor;
}

void write_back(const at::Tensor& tensor, const at::Tensor& flattened) {
  if (tensor.defined() && tensor.data_ptr() != flattened.data_ptr())
    tensor.copy_(flattened.view_as(tensor));
}

void combine(const at::Tensor& total, const at::Tensor& term, Reduction reduction) {
  at::Tensor out = total;
  switch (reduction) {
    case Reduction::PRODUCT:
      return void(total.mul_(term));
    case Reduction::MIN:
      return void(at::minimum_out(out, total, term));
    case Reduction::MAX:
      return void(at::maximum_out(out, total, term));
    case Reduction::BAND:
      return void(total.bitwise_and_(term));
    case Reduction::BOR:
      return void(total.bitwise_or_(term));
    case Reduction::BXOR:
      return void(total.bitwise_xor_(term));
    default:
      total.add_(term);
  }
}

// `own` takes the place of terms[rank], and may be `target` itself. Each step rounds, as on the
// chip. Source: Ascend/pytorch, test/distributed/test_reduce.py.
void combine_into(const at::Tensor& target, const at::Tensor& own, const ByRank& terms, int rank,
                  Reduction reduction) {
  const int ranks = static_cast<int>(terms.size());
  const at::ScalarType dtype =
      target.scalar_type() == at::kBool || target.scalar_type() == at::kByte ? at::kInt
                                                                             : target.scalar_type();
  if (dtype == target.scalar_type() && target.data_ptr() != own.data_ptr()) target.copy_(own);
  const at::Tensor total = dtype == target.scalar_type() ? target : own.to(dtype);
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer != rank) combine(total, terms[peer].to(dtype), reduction);
  }
  if (reduction == Reduction::AVG)
    total.is_floating_point() ? total.div_(ranks) : total.div_(ranks, "trunc");
  if (!total.is_same(target)) target.copy_(total);
}

}  // namespace

bool Communicator::run(const Transfer& transfer) {
  if (broken_) {
    throw std::runtime_error(
        concat(transfer.what, " cannot run: the group lost a rank earlier. Make a new group."));
  }
  int channel = kCollectives;
  if (transfer.peer) {
    const bool sending = transfer.sends.at(*transfer.peer).defined();
    channel = sending == (*transfer.peer > rank()) ? kUpwards : kDownwards;
  }
  try {
    if (!agree(transfer, channel)) return false;
    if (!transport_) return run_among_twins(transfer, rank());
    move_data(transfer, channel);
    return true;
  } catch (const Disagreement&) {
    throw;
  } catch (const std::exception& error) {
    fail(transfer.what, error);
  }
}

void Communicator::move_data(const Transfer& transfer, int channel) {
  if (transfer.input.defined()) return all_reduce(transfer);
  const ByRank sends = c10::fmap(transfer.sends, flat);
  if (transfer.reduction) {
    const at::Tensor out = flat(transfer.reduced);
    reduce(sends, out, *transfer.reduction);
    return write_back(transfer.reduced, out);
  }
  const ByRank receives = c10::fmap(transfer.receives, flat);
  exchange(sends, receives, channel);
  if (receives[rank()].defined() && receives[rank()].data_ptr() != sends[rank()].data_ptr())
    receives[rank()].copy_(sends[rank()]);
  for (int peer = 0; peer < size(); ++peer) write_back(transfer.receives[peer], receives[peer]);
}

void Communicator::set_timeout(std::chrono::milliseconds timeout) {
  if (transport_) transport_->setTimeout(timeout);
}

void Communicator::meet(const std::string& collective) {
  if (!transport_) return;
  const ByRank bytes = at::zeros({size(), 1}, at::kByte).unbind();
  try {
    exchange(ByRank(size(), bytes[rank()]), bytes, kCollectives);
  } catch (const std::exception& error) {
    fail(collective, error);
  }
}

void Communicator::fail(const std::string& what, const std::exception& cause) {
  broken_ = true;
  throw std::runtime_error(concat(what, " on rank ", rank(),
                                  " did not finish: another rank has died, or did not call it "
                                  "within the group's timeout. ",
                                  cause.what()));
}

// Each rank sees every description, so all reach the same verdict and the group stays usable.
bool Communicator::agree(const Transfer& transfer, int channel) {
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (other == rank() || (transport_ && other == transfer.peer.value_or(other)))
      ranks.push_back(other);
  }
  const auto count = std::ssize(ranks);
  std::vector<Description> table(count * count);
  const auto row = [&](std::int64_t index) {
    return at::from_blob(&table[index * count],
                         {count * static_cast<std::int64_t>(sizeof(Description))}, at::kByte);
  };
  const std::int64_t own = std::ranges::find(ranks, rank()) - ranks.begin();
  ByRank sends(size());
  ByRank receives(size());
  for (std::int64_t index = 0; index < count; ++index) {
    table[own * count + index] = describe(transfer, ranks[index]);
    sends[ranks[index]] = row(own);
    receives[ranks[index]] = row(index);
  }
  exchange(sends, receives, channel);
  for (std::int64_t first = 0; first < count; ++first) {
    for (std::int64_t second = 0; second < count; ++second) {
      const std::string found = mismatch(ranks[first], table[first * count + second], ranks[second],
                                         table[second * count + first]);
      if (!found.empty()) throw Disagreement(found + ".");
    }
  }
  return std::ranges::none_of(table, &Description::is_skipped);
}

// Starts the sends to, and the receives from, every rank but this one.
Communicator::Pending Communicator::post(const ByRank& sends, const ByRank& receives, int channel) {
  Pending pending;
  for (int step = 1; step < size(); ++step) {
    const int peer = (rank() + step) % size();
    std::vector<at::Tensor> incoming{receives[peer]};
    std::vector<at::Tensor> outgoing{sends[peer]};
    if (count_of(incoming[0]) > 0) pending.push_back(transport_->recv(incoming, peer, channel));
    if (count_of(outgoing[0]) > 0) pending.push_back(transport_->send(outgoing, peer, channel));
  }
  return pending;
}

void Communicator::exchange(const ByRank& sends, const ByRank& receives, int channel) {
  for (const auto& work : post(sends, receives, channel)) work->wait();
}

// The next slice travels while this one is summed. Each has its own channel and scratch.
void Communicator::reduce(const ByRank& sends, const at::Tensor& out, Reduction reduction) {
  const at::Tensor& longest = *std::ranges::max_element(sends, {}, count_of);
  if (count_of(longest) == 0) return;
  const std::int64_t step = kSliceBytes / longest.element_size();
  const at::Tensor scratch = longest.new_empty({2, size(), std::min(step, count_of(out))});
  const auto slice = [&](const at::Tensor& tensor, std::int64_t number) {
    const std::int64_t start = number * step;
    return count_of(tensor) > start ? tensor.slice(0, start, start + step) : at::Tensor();
  };
  const auto terms = [&](std::int64_t number) {
    return scratch[number % 2].narrow(1, 0, count_of(slice(out, number))).unbind();
  };
  const auto start = [&](std::int64_t number) {
    return post(c10::fmap(sends, [&](const at::Tensor& whole) { return slice(whole, number); }),
                terms(number), number % 2 == 0 ? kEvenSlices : kOddSlices);
  };
  Pending next = start(0);
  for (std::int64_t number = 0; number * step < longest.numel(); ++number) {
    for (const auto& work : std::exchange(next, start(number + 1))) work->wait();
    if (const at::Tensor target = slice(out, number); target.defined())
      combine_into(target, slice(sends[rank()], number), terms(number), rank(), reduction);
  }
}

// Each rank reduces one part and hands it round, so all get the same bits.
void Communicator::all_reduce(const Transfer& transfer) {
  const at::Tensor out = flat(transfer.reduced);
  const ByRank parts = out.tensor_split(size());
  reduce(flat(transfer.input).tensor_split(size()), parts[rank()], transfer.reduction.value());
  exchange(ByRank(size(), parts[rank()]), parts, kCollectives);
  write_back(transfer.reduced, out);
}

}  // namespace softnpu
