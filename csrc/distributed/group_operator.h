// Operators whose kernel talks to the other ranks, because the data decides what is sent. Each is
// one task, which takes its turn among the group's collectives.
#pragma once

#include "distributed/communicator.h"
#include "ops/framework/self_launching.h"

namespace softnpu {

// The other ranks, as a kernel sees them.
class Peers {
 public:
  explicit Peers(Communicator& communicator) : communicator_(communicator) {}

  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }

  // Sends each rank a run of `rows`, and returns the runs that came, in the order of the ranks.
  // Unless all ranks give the same `what`, of at most 95 characters, they all raise an error.
  at::Tensor all_to_all(const std::string& what, const at::Tensor& rows,
                        const Integers& send_counts, const Integers& receive_counts) const;
  // Runs checks of this rank's data. If they throw, so does the all_to_all that the other ranks
  // come to next, which would otherwise wait for this one.
  void check_together(const std::function<void()>& checks) const;

 private:
  Communicator& communicator_;
};

// The fields mean what those of a Definition do. `Args` names the group in a StringArg `group`.
template <typename Args>
struct GroupDefinition {
  std::string schema;
  std::string_view dtypes;
  std::function<Results(const Args&)> shapes;
  std::function<void(const Args&, const Outputs&, const Peers&)> kernel;
  Renames renamed;
  Names unsupported;
  Names no_effect;
};

// All of such an operator that does not depend on its argument struct.
class GroupOperator : public SelfLaunchingOperator {
 public:
  GroupOperator(Traits given, const Arguments& prototype)
      : SelfLaunchingOperator(std::move(given), prototype, /*is_composite=*/false,
                              /*has_kernel=*/true) {}

  void check(const OperatorCall& /*call*/) const final {}
  void kernel(const OperatorCall& call, const Outputs& outputs) const final;
  Stack composite(const OperatorCall& /*call*/) const final { return {}; }
  std::optional<Stack> when_traced(const OperatorCall& /*call*/) const final { return {}; }

 protected:
  void launch_in(const StringArg& group, const Declare& declare) const;
  virtual void run(const HostCall& host, const Peers& peers) const = 0;
};

// Registers an operator. Define it at namespace scope.
template <typename Args>
class DefineInGroup {
 public:
  explicit DefineInGroup(const GroupDefinition<Args>& definition) {
    register_operator(*new Overload(definition));
  }

 private:
  struct Attached : Args {
    explicit Attached(const OperatorCall& call) { this->attach(call); }
  };

  class Overload final : public GroupOperator {
   public:
    explicit Overload(const GroupDefinition<Args>& own)
        : GroupOperator({.schema = own.schema,
                         .dtypes = own.dtypes,
                         .renamed = own.renamed,
                         .unsupported = own.unsupported,
                         .no_effect = own.no_effect},
                        Args()),
          own_(own) {}

    Results shapes(const OperatorCall& call) const override { return own_.shapes(Attached(call)); }
    void launch(const OperatorCall& call, const Declare& declare) const override {
      launch_in(Attached(call).group, declare);
    }

   private:
    void run(const HostCall& host, const Peers& peers) const override {
      own_.kernel(Attached(host.call), host.outputs, peers);
    }

    GroupDefinition<Args> own_;
  };
};

}  // namespace softnpu
