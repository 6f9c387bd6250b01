#pragma once

#include <memory>

#include "runtime/base/fork.h"
#include "runtime/schedule/schedule.h"
#include "runtime/thread_pool.h"

namespace qatc::runtime {

/// A schedule fixed to one set of input shapes: a job for each stage, and a place for each value.
/// A batch whose values would not stay in the cache goes through all stages in several rounds.
/// Values that are *invariant*, as a mask that follows from the shapes alone, are computed once.
class Plan {
 public:
  Plan(std::span<const Stage> stages, std::span<const Shape> inputs, const Kernels& kernels,
       int threads);

  std::span<const Shape> input_shapes() const { return input_shapes_; }
  std::span<const Shape> output_shapes() const { return output_shapes_; }

  /// Those of one round.
  std::span<const StagePlan> stage_plans() const { return stage_plans_; }
  int64_t rounds() const { return rounds_; }
  /// Whether only a workspace's first run takes this stage.
  bool runs_once(size_t index) const { return places_[index].runs_once; }
  /// The earlier stages that this one computes as well, in their order.
  std::span<const size_t> absorbed(size_t index) const { return places_[index].absorbed; }
  /// The memory that one caller's run needs, and that is then kept.
  int64_t workspace_bytes() const {
    return arena_bytes_ + threads_ * scratch_bytes_ + shared_bytes_;
  }

  struct Timing {
    double seconds = 0;
    std::optional<Products> sparse_products;  ///< Of the last round; see Job.
  };

  /// Safe to call from several threads. If `timings` is not empty, each stage adds to its own.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, ThreadPool& pool,
           std::span<Timing> timings = {}) const;

 private:
  /// What a stage's tasks read and write. Other threads keep these in their caches from run to run,
  /// so one is stored only if it has changed.
  struct Addresses {
    std::vector<const std::byte*> inputs;
    std::byte* output = nullptr;
  };

  /// The memory of one run. It is kept for the next, so that running allocates nothing.
  struct Workspace {
    Buffer memory;
    std::vector<std::byte*> values;
    std::vector<Addresses> addresses;  ///< For each stage.
    bool has_invariants = false;
    std::atomic_flag has_failed;
    std::exception_ptr failure;  ///< The first of a stage's tasks.
  };

  struct GiveBack {
    const Plan* plan;
    void operator()(Workspace* workspace) const;
  };
  using Loan = std::unique_ptr<Workspace, GiveBack>;

  /// What a stage reads at these shapes, and where its value is.
  struct Place {
    std::vector<size_t> inputs;
    std::vector<size_t> reads;
    std::vector<size_t> absorbed;
    bool is_read = false;
    bool runs_once = false;
    bool is_kept = false;          ///< It runs once, and later runs read it.
    bool is_alias = false;         ///< Of a part of its first input, or of its appendix.
    bool is_whole_input = false;   ///< It has all elements of that input, in their order.
    int64_t offset = 0;            ///< In that input, or else in the arena.
    std::optional<size_t> output;  ///< The caller's tensor that holds it.
  };

  bool samples_are_apart() const;
  void choose_rounds();
  void make_jobs();
  void plan_rounds(int64_t rounds);
  void plan_stages();
  std::optional<Shape> empty_result(const Stage& stage, std::span<const Planned> inputs) const;
  Shape shape_by_rule(const Stage& stage) const;
  StagePlan plan_stage(const Stage& stage, std::span<const Planned> operands) const;
  View plan_view(const Stage& stage, std::span<const Planned> operands, std::span<const View> views,
                 Place& place);
  void look_through_views(std::span<Planned> operands, std::span<const View> views,
                          Place& place) const;
  void absorb_makers(Place& place);
  void drop_unread_stages();
  int64_t value_bytes(size_t index) const;
  /// With its appendix.
  int64_t bytes_of(size_t index) const;
  void place_appendix(Place& place) const;
  bool has_own_room(size_t index) const;
  void place_outputs();
  std::vector<bool> find_invariants() const;
  void keep_invariants();
  void place_values();
  std::unique_ptr<Workspace> make_workspace() const;
  Loan acquire_workspace() const;
  void run_task(size_t index, Workspace& workspace, int64_t wave, int64_t task, int thread) const;
  void run_stage(size_t index, Workspace& workspace, ThreadPool& pool) const;

  std::span<const Stage> stages_;
  const Kernels& kernels_;
  int threads_;
  std::vector<Shape> input_shapes_;
  std::vector<Shape> output_shapes_;
  std::vector<StagePlan> stage_plans_;
  std::vector<Place> places_;
  int64_t rounds_ = 1;
  int64_t arena_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  int64_t shared_bytes_ = 0;

  mutable ForkSafeMutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
  mutable size_t lent_ = 0;
};

}  // namespace qatc::runtime
