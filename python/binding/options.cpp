#include "options.h"

#include <variant>
#include <vector>

#include "core/error.h"
#include "functions.h"
#include "runtime/call.h"

namespace attune::binding {
namespace {

using TensorField = std::optional<Tensor> Options::*;
using IntegerField = std::optional<int64_t> Options::*;
using FloatField = std::optional<double> Options::*;
using FlagField = bool Options::*;
using FunctionField = Expression Options::*;
using RecordField = KvRecord Options::*;
template <class Item>
using ListField = std::vector<Item> Options::*;
struct Text {};  // Only Python reads it.

struct Row {
  const char* name;
  std::variant<TensorField, IntegerField, FloatField, FlagField, FunctionField, RecordField,
               ListField<Tensor>, ListField<double>, ListField<int64_t>, const CallField*, Text>
      field;
  bool shapes_the_step = false;  // A work list depends on it.
};

const std::vector<Row>& rows() {
  static const std::vector<Row> table = [] {
#define ROW(name, ...) {#name, &Options::name, __VA_ARGS__}
    std::vector<Row> all = {ROW(cu_seqlens_q, true),
                            ROW(max_seqlen_q, true),
                            ROW(cu_seqlens_k, true),
                            ROW(seqlens_k, true),
                            ROW(starts_k, true),
                            ROW(max_seqlen_k, true),
                            ROW(block_table),
                            ROW(kv_indptr, true),
                            ROW(kv_indices),
                            ROW(kv_last_page_len, true),
                            ROW(k_new),
                            ROW(v_new),
                            ROW(causal),
                            ROW(top_left),
                            ROW(window_left),
                            ROW(window_right),
                            ROW(sink_tokens),
                            ROW(chunk),
                            ROW(key_mask),
                            ROW(scale),
                            ROW(alibi_slopes),
                            ROW(bias),
                            ROW(sinks),
                            ROW(q_descale),
                            ROW(k_descale),
                            ROW(v_descale),
                            ROW(splits, true),
                            {"index_names", Text{}},
                            ROW(work_list, true),
                            ROW(tree_mask),
                            ROW(tree_mask_offsets),
                            ROW(dropout_seed),
                            ROW(dropout_sequence_ids),
                            ROW(dropout_first_head),
                            ROW(score_mod),
                            ROW(mask_mod),
                            ROW(captured),
                            ROW(floats),
                            ROW(ints),
                            ROW(block_map),
                            ROW(block_size),
                            ROW(token_lists),
                            ROW(record),
                            ROW(second_pool),
                            ROW(second_lists),
                            ROW(second_lengths),
                            ROW(page_lists),
                            ROW(largest_scores),
                            ROW(flash_mla_lse)};
#undef ROW
    for (const CallField& field : call_fields()) {
      if (field.is_scalar_feature()) all.push_back({field.name, &field});
    }
    return all;
  }();
  return table;
}

nb::handle places;  // A dict from each name to its row's number.

const Row* find_row(nb::handle name) {
  PyObject* place = PyDict_GetItem(places.ptr(), name.ptr());
  return place != nullptr ? &rows()[PyLong_AsSize_t(place)] : nullptr;
}

const Row& row_of(nb::handle name) {
  if (const Row* row = find_row(name)) return *row;
  raise(PyExc_TypeError, std::string("attention has no option ") + nb::repr(name).c_str());
}

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

[[noreturn]] void refuse_type(const Row& row, const char* wanted, nb::handle value) {
  raise(PyExc_TypeError,
        std::string(row.name) + " must be " + wanted + ", not " + nb::inst_name(value).c_str());
}

template <class Number>
std::optional<Number> number(const Row& row, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  Number result{};
  if (nb::try_cast(value, result)) return result;
  refuse_type(row, std::is_integral_v<Number> ? "an integer of 64 bits" : "a number", value);
}

std::string_view text(const Row& row, nb::handle value) {
  if (value.is_none()) return {};
  if (!nb::isinstance<nb::str>(value)) refuse_type(row, "a str", value);
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<size_t>(size)};
}

KvRecord record(const Row& row, nb::handle value) {
  try {
    return value.is_none() ? KvRecord::kPlain : parse_value<KvRecord>(text(row, value), row.name);
  } catch (const InputError& error) {
    refuse(error.what());
  }
}

bool is_list(nb::handle value) { return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value); }

template <class Item>
std::vector<Item> list(const Row& row, nb::handle value) {
  std::vector<Item> items;
  if (value.is_none()) return items;
  if (!is_list(value)) refuse_type(row, "a tuple or a list", value);
  for (const nb::handle item : value) {
    if constexpr (std::is_same_v<Item, Tensor>) {
      if (!is_tensor(item)) refuse_type(row, "tensors", item);
      items.emplace_back(item);
    } else if (!nb::try_cast(item, items.emplace_back())) {
      refuse_type(row, std::is_integral_v<Item> ? "integers" : "numbers", item);
    }
  }
  return items;
}

void set(Options& options, const Row& row, nb::handle value) {
  std::visit(Overloaded{[&](TensorField field) {
                          if (value.is_none()) return (options.*field).reset();
                          if (!is_tensor(value)) refuse_type(row, "a tensor", value);
                          (options.*field).emplace(value);
                        },
                        [&](IntegerField field) { options.*field = number<int64_t>(row, value); },
                        [&](FloatField field) { options.*field = number<double>(row, value); },
                        [&](FlagField field) { options.*field = is_true(value); },
                        [&](FunctionField field) {
                          options.*field =
                              value.is_none() ? Expression() : parse_function(row.name, text(row, value));
                        },
                        [&](RecordField field) { options.*field = record(row, value); },
                        [&]<class Item>(ListField<Item> field) { options.*field = list<Item>(row, value); },
                        [&](const CallField* feature) {
                          const double given = number<double>(row, value).value_or(0);
                          feature->set(options.scalars, static_cast<float>(given));
                          options.scalar_bits &= ~feature->score_bit;
                          if (given != 0) options.scalar_bits |= feature->score_bit;
                        },
                        [](Text) {}},
             row.field);
}

bool is_plain_integer(nb::handle value) {
  int64_t result = 0;
  return PyLong_CheckExact(value.ptr()) && nb::try_cast(value, result);
}

bool is_plain_number(nb::handle value) { return PyFloat_CheckExact(value.ptr()) || is_plain_integer(value); }

bool is_plain(const Row& row, nb::handle value) {
  const auto is_list_of = [&](bool (*is_item)(nb::handle)) {
    return is_list(value) && std::all_of(value.begin(), value.end(), is_item);
  };
  return value.is_none() ||
         std::visit(Overloaded{[&](TensorField) { return is_plain_tensor(value); },
                               [&](IntegerField) { return is_plain_integer(value); },
                               [&](FlagField) -> bool { return PyBool_Check(value.ptr()); },
                               [&](FloatField) { return is_plain_number(value); },
                               [&](const CallField*) { return is_plain_number(value); },
                               [&](ListField<Tensor>) { return is_list_of(is_plain_tensor); },
                               [&](ListField<double>) { return is_list_of(is_plain_number); },
                               [&](ListField<int64_t>) { return is_list_of(is_plain_integer); },
                               [&](auto) -> bool { return PyUnicode_CheckExact(value.ptr()); }},
                    row.field);
}

std::vector<std::pair<const char*, TensorField>> tensor_fields;  // Every call goes through these twice.

void for_each_tensor(const Options& options, const auto& visit) {
  for (const auto& [name, field] : tensor_fields) {
    if (options.*field) visit(name, *(options.*field));
  }
}

}  // namespace

void Options::load_names() {
  nb::dict names;
  for (size_t place = 0; place < rows().size(); ++place)
    names[nb::steal(PyUnicode_InternFromString(rows()[place].name))] = place;
  places = names.release();
  for (const Row& row : rows()) {
    if (const auto* field = std::get_if<TensorField>(&row.field))
      tensor_fields.emplace_back(row.name, *field);
  }
}

Options::Options(const nb::dict& keywords) : given(keywords) {
  for (const auto [name, value] : keywords) set(*this, row_of(name), value);
}

void Options::replace(const nb::dict& keywords) {
  for (const auto [name, value] : keywords) {
    const Row& row = row_of(name);
    if (row.shapes_the_step)
      raise(PyExc_TypeError, std::string(row.name) + " is fixed when the Plan is made");
    set(*this, row, value);
  }
}

void Options::require_on_device_of(const Tensor& q) const {
  for_each_tensor(*this,
                  [&](const char* name, const Tensor& tensor) { require_same_device(name, tensor, "q", q); });
}

bool Options::requires_gradients() const {
  for (size_t number = 0; number < captured.size(); ++number) {
    if (is_true(captured[number].object.attr("requires_grad"_name)))
      "attune._autograd"_module.attr("refuse_learned_capture")(number);
  }
  bool any = false;
  for_each_tensor(*this, [&](const char*, const Tensor& tensor) {
    any = any || is_true(tensor.object.attr("requires_grad"_name));
  });
  return any;
}

bool Options::are_plain(const nb::dict& keywords) {
  for (const auto [name, value] : keywords) {
    const Row* row = find_row(name);
    if (row == nullptr || !is_plain(*row, value)) return false;
  }
  return true;
}

}  // namespace attune::binding
