#include "compiler/frontend/model_file.h"
#include "qatc/data/formats.h"

namespace qatc::data {
namespace {

using frontend::SavedTensors;

Columns columns_of(const SavedTensors& saved);

bool are_labels(const SavedTensors& last, const SavedTensors& first) {
  return last.tensor && first.tensor && last.tensor->dtype() != DType::F32 &&
         last.tensor->shape().size() < first.tensor->shape().size();
}

/// A dict, or (inputs..., labels) as a DataLoader gives it.
Columns record(const SavedTensors& saved) {
  Columns columns;
  for (const SavedTensors& item : saved.items) {
    const Columns inner = columns_of(item);
    for (Column column : inner) {
      if (inner.size() == 1) {
        column.is_named = !item.name.empty();
        column.name = column.is_named ? item.name : sformat("input{}", columns.size());
      }
      columns.push_back(std::move(column));
    }
  }
  if (saved.items.back().name.empty() && are_labels(saved.items.back(), saved.items.front())) {
    columns.back().name = kLabels;
  }
  return columns;
}

Columns batches(const SavedTensors& saved) {
  std::vector<Columns> parts;
  for (const SavedTensors& item : saved.items) {
    // A DataLoader gives each batch as a list, of an input and a target of any kind.
    const bool has_fields = !item.items.empty() && item.items.front().tensor;
    const Columns batch = has_fields ? record(item) : columns_of(item);
    if (!parts.empty() && batch.size() != parts.size())
      fail("its batches do not all have the same parts");
    parts.resize(batch.size());
    for (size_t i = 0; i < batch.size(); ++i) parts[i].push_back(batch[i]);
  }
  Columns columns;
  for (Columns& part : parts) columns.push_back(concatenate(std::move(part)));
  return columns;
}

Columns columns_of(const SavedTensors& saved) {
  if (saved.tensor) return {tensor_column("input0", *saved.tensor)};
  if (saved.items.empty()) return {};
  const SavedTensors& first = saved.items.front();
  const SavedTensors& last = saved.items.back();
  const bool is_record =
      !first.name.empty() || (saved.is_tuple && first.tensor) || are_labels(last, first);
  return is_record ? record(saved) : batches(saved);
}

}  // namespace

Columns read_saved_tensors(const Path& path) {
  return columns_of(frontend::load_saved_tensors(path));
}

}  // namespace qatc::data
