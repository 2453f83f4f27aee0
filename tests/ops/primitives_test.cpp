#include "framework/ops/primitives.h"

#include <cmath>
#include <stdexcept>

#include "kernels/cpu/backend.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

struct Evaluation {
  Variable variable(const Values& values, int64_t rows) {
    return {upload(device, values, context.dtype, {rows, std::ssize(values) / rows})};
  }
  Values values_of(const Variable& result) { return download(device, result.value); }

  Device device{kernels::cpu::make_backend(1)};
  ops::Context context{.device = device};
};

TEST_CASE_FIXTURE(Evaluation, "primitives give their known values in evaluation") {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    context.dtype = dtype;
    const Variable x = variable({1, 2, 3, -4, 0, 6}, 2);
    const Variable column = variable({2, -1}, 2);
    CHECK(values_of(ops::multiply(context, x, x)) == Values{1, 4, 9, 16, 0, 36});
    CHECK(values_of(ops::multiply(context, x, column)) == Values{2, 4, 6, 4, 0, -6});
    CHECK(values_of(ops::scale(context, x, 0.5F)) == Values{0.5F, 1, 1.5F, -2, 0, 3});
    CHECK(values_of(ops::sum(context, x)) == Values{6, 2});
    CHECK(values_of(ops::slice(context, x, 1, 2)) == Values{2, 3, 0, 6});
    CHECK(values_of(ops::concatenate(context, {column, x})) == Values{2, 1, 2, 3, -1, -4, 0, 6});

    const double tolerance = dtype == DType::F32 ? 1e-6 : 4e-3;
    CHECK(relative_error(values_of(ops::sigmoid(context, variable({0, 1, -1, 200, -200}, 1))),
                         {0.5F, 0.7310586F, 0.2689414F, 1, 0}) < tolerance);
    CHECK(relative_error(values_of(ops::softmax(context, variable({1, 0, 200, -INFINITY}, 2))),
                         {0.7310586F, 0.2689414F, 1, 0}) < tolerance);
    CHECK(values_of(x) == Values{1, 2, 3, -4, 0, 6});
  }
}

TEST_CASE_FIXTURE(Evaluation, "primitives do not hide a NaN") {
  const Variable x = variable({NAN, 1}, 1);
  CHECK(std::isnan(values_of(ops::sigmoid(context, x))[0]));
  CHECK(std::isnan(values_of(ops::softmax(context, x))[1]));
}

TEST_CASE_FIXTURE(Evaluation, "primitives refuse operands that do not fit") {
  const Variable x = variable(Values(6), 2);
  CHECK_THROWS_AS(ops::multiply(context, x, variable(Values(4), 2)), std::logic_error);
  CHECK_THROWS_AS(ops::multiply(context, x, variable(Values(3), 3)), std::logic_error);
  CHECK_THROWS_AS(ops::slice(context, x, 2, 2), std::logic_error);
  CHECK_THROWS_AS(ops::slice(context, x, -1, 1), std::logic_error);
  CHECK_THROWS_AS(ops::slice(context, x, 0, 0), std::logic_error);
  CHECK_THROWS_AS(ops::concatenate(context, {}), std::logic_error);
  CHECK_THROWS_AS(ops::concatenate(context, {x, variable(Values(3), 3)}), std::logic_error);
  CHECK_THROWS_AS(ops::sum(context, {device.empty(DType::BF16, {2, 3})}), std::logic_error);
  CHECK_THROWS_AS(ops::softmax(context, {device.empty(DType::F32, {6})}), std::logic_error);
  CHECK_THROWS_AS(ops::sigmoid(context, {}), std::logic_error);
}

}  // namespace
}  // namespace trainer::testing
