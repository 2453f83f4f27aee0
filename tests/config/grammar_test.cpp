#include "framework/config/sweep.h"
#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

using Cases = std::initializer_list<std::pair<std::string, std::string>>;

void check_values(Value::Kind kind, Cases cases) {
  for (const auto& [typed, printed] : cases) {
    const Value value = Override::parse("k=" + typed).value;
    CHECK(value.kind == kind);
    CHECK(to_flow_yaml(value.node) == printed);
  }
}

TEST_CASE("an override's value is typed as Hydra types it") {
  check_values(Value::Kind::Single,
               {{"", R"("")"},
                {" 1e-4 ", "0.0001"},
                {"[fAlSe, NULL, yes, 010, -inf, 1_0]", R"([false, null, "yes", "010", -.inf, 10])"},
                {"[007.5, -00.5, 01e3, 0_1.5, 0.5, 0e3, 1e03]",
                 R"(["007.5", "-00.5", "01e3", "0_1.5", 0.5, 0.0, 1000.0])"},
                {"[float(007.5), int(007)]", "[7.5, 7]"},
                {"{a: {b:cuda:0}, c:[]}", R"({a: {b: "cuda:0"}, c: []})"},
                {R"(a\,b\ )", R"("a,b ")"},
                {R"('it\'s\n\\')", R"("it's\\n\\")"},
                {"~/epoch=3#é", R"("~/epoch=3#é")"},
                {"data (1)/x(2).txt", R"x("data (1)/x(2).txt")x"},
                {"${a.${b}}", "${a.${b}}"},
                {"[int('3'), float(1), str(2.50), bool(0)]", R"([3, 1.0, "2.5", false])"},
                {"sort([b,a])", "[a, b]"}});
}

TEST_CASE("sweep functions give their choices") {
  check_values(Value::Kind::Sweep, {{"1, [2,3], 'a,b'", R"([1, [2, 3], "a,b"])"},
                                    {"choice(a)", "[a]"},
                                    {"range(3)", "[0, 1, 2]"},
                                    {"range(5,step=2)", "[0, 2, 4]"},
                                    {"range(3,stop=0,step=-2)", "[3, 1]"},
                                    {"range(-0.2,0.35,0.1)", "[-0.2, -0.1, 0.0, 0.1, 0.2, 0.3]"},
                                    {"sort(2,10,1,reverse=true)", "[10, 2, 1]"},
                                    {"sort(shuffle(range(4)))", "[0, 1, 2, 3]"},
                                    {"float(tag(log,range(2)))", "[0.0, 1.0]"}});
  CHECK(Override::parse("k=shuffle(range(9))").value.node !=
        Override::parse("k=range(9)").value.node);
}

TEST_CASE("a malformed override is named, with its remedy") {
  for (const auto& [word, part] : Cases{{"steps", "KEY=VALUE"},
                                        {"a..b=1", "KEY=VALUE"},
                                        {"k=[1,2", "']'"},
                                        {"k=(1,2)", "')'"},
                                        {"k='open", "closing '"},
                                        {"k=part[0-9].bin", R"(write 'k="part[0-9].bin"')"},
                                        {"k={a:1,a:2}", "twice"},
                                        {"k=rand(1)", "'rand'"},
                                        {"k=range(1,1)", "empty"},
                                        {"k=range(1,2,0)", "step"},
                                        {"k=range(1,2,3,4)", "'4'"},
                                        {"k=range(1000000000)", "10000"},
                                        {"k=range(0,1,1e-300)", "10000"},
                                        {"k=[range(2)]", "inside"},
                                        {"k=interval(0,1)", "use range"}}) {
    check_refused([&, &word = word] { Override::parse(word); }, {word, part});
  }
  check_refused([] { Override::parse("k=" + std::string(100'000, '[')); }, {"64 deep"});
}

Words jobs_of(const Words& words, const SearchPath& search_path = SearchPath({})) {
  Words lines;
  for (const Job& job : expand_sweep(overrides(words), search_path)) {
    lines.emplace_back();
    for (const Override& change : job.overrides) lines.back() += change.word + ' ';
  }
  return lines;
}

TEST_CASE("a sweep is every combination, and the last varies fastest") {
  CHECK(jobs_of({"a=1e-3,'x y'", "~b", "+c=range(2)"}) ==
        Words{"a=1e-3 ~b +c=0 ", "a=1e-3 ~b +c=1 ", "a=\"x y\" ~b +c=0 ", "a=\"x y\" ~b +c=1 "});
  check_refused([] { jobs_of({"a=range(1000)", "b=range(1000)", "c=range(1000)"}); }, {"10000"});
  check_refused([] { jobs_of({"a=1,2", "a=3"}); }, {"a=3", "a=1,2"});
}

TEST_CASE("a glob takes the sorted options of the first folder that matches") {
  const Tree tree;
  for (const char* file : {"mine/g/b.yaml", "mine/g/a.yml", "mine/g/c.txt", "shipped/g/z.yaml"}) {
    tree.write(file, "");
  }
  const SearchPath path({tree / "mine", tree / "shipped"});
  CHECK(jobs_of({"g=glob(*)"}, path) == Words{"g=a ", "g=b "});
  CHECK(jobs_of({"g=glob(*,exclude=[a,b])"}, path) == Words{"g=z "});
  check_refused([&] { jobs_of({"g=glob(q*)"}, path); }, {"matches no"});
}

}  // namespace
}  // namespace trainer::config
