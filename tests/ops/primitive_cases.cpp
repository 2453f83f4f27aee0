#include <fmt/core.h>

#include "framework/ops/primitives.h"
#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using Cases = std::vector<OpCase>;

void add_primitives(Cases& cases, int64_t width) {
  constexpr int64_t kRows = 11;
  const auto add = [&](const char* name,
                       const std::function<Variable(Rig&, const Variable&)>& build) {
    cases.push_back({fmt::format("primitive {}, width {}", name, width), [=](Rig& rig) {
                       rig.output(build(rig, rig.input({kRows, width})));
                     }});
  };
  add("multiply", [=](Rig& rig, const Variable& x) {
    return ops::multiply(rig.context, x, rig.input({kRows, width}));
  });
  add("multiply by a column", [](Rig& rig, const Variable& x) {
    return ops::multiply(rig.context, x, rig.input({kRows, 1}));
  });
  add("multiply by a constant", [=](Rig& rig, const Variable& x) {
    return ops::multiply(rig.context, x, {rig.constant(rig.context.dtype, {kRows, width})});
  });
  add("square", [](Rig& rig, const Variable& x) { return ops::multiply(rig.context, x, x); });
  add("scale", [](Rig& rig, const Variable& x) { return ops::scale(rig.context, x, -1.5F); });
  add("sigmoid", [](Rig& rig, const Variable& x) { return ops::sigmoid(rig.context, x); });
  add("softmax", [](Rig& rig, const Variable& x) { return ops::softmax(rig.context, x); });
  add("sum", [](Rig& rig, const Variable& x) { return ops::sum(rig.context, x); });
  add("slice", [=](Rig& rig, const Variable& x) {
    return ops::slice(rig.context, x, width / 3, (width + 1) / 2);
  });
  add("concatenate", [](Rig& rig, const Variable& x) {
    return ops::concatenate(rig.context, {x, rig.input({kRows, 3}), x});
  });
  add("gate, whose results are used twice", [](Rig& rig, const Variable& x) {
    ops::Context& context = rig.context;
    const Variable shares = ops::softmax(context, x);
    const Variable gate = ops::sigmoid(context, ops::slice(context, x, 0, 1));
    rig.output(gate);
    return ops::concatenate(context,
                            {ops::multiply(context, x, gate),
                             ops::sum(context, ops::multiply(context, shares, x)), shares});
  });
}

}  // namespace

void add_primitive_cases(Cases& cases) {
  for (const int64_t width : {1, 13, 264}) add_primitives(cases, width);
}

}  // namespace trainer::testing
