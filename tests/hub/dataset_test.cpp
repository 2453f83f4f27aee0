#include "framework/hub/dataset.h"

#include "framework/base/error.h"
#include "tests/support/support.h"

namespace trainer::hub {
namespace {

using Names = std::vector<std::string>;
using data::Split;

Names chosen(const Names& files, const std::string& ending = "", Split split = Split::Train) {
  return DatasetName::parse("hf://datasets/owner/name" + ending).select(files, split);
}

std::string refusal(const Names& files, const std::string& ending = "",
                    Split split = Split::Train) {
  return testing::message_of<InputError>([&] { chosen(files, ending, split); });
}

TEST_CASE("a dataset's name is split into repository, revision and glob") {
  for (const Names& row :
       {Names{"", "main", ""},
        {"/", "main", ""},
        {"@v1.0/a/*.csv", "v1.0", "a/*.csv"},
        {"/a@b.csv", "main", "a@b.csv"},
        {"@refs/convert/parquet/main/train", "refs/convert/parquet", "main/train"},
        {"@~parquet", "refs/convert/parquet", ""},
        {"@refs/pr/3", "refs/pr/3", ""},
        {"@a%2Fb/c", "a/b", "c"}}) {
    const DatasetName name = DatasetName::parse("hf://datasets/owner/name" + row[0]);
    CHECK(name.id.repository == "owner/name");
    CHECK(name.id.revision == row[1]);
    CHECK(name.glob == row[2]);
  }
  for (const char* text : {"hf://owner/name", "hf://datasets/name", "hf://datasets/../name",
                           "hf://datasets/owner/name@", "hf://datasets/"})
    CHECK_THROWS_AS(DatasetName::parse(text), InputError);
}

TEST_CASE("splits are known by the names of shards, folders and files") {
  const Names shards{
      "README.md", "data/test-00000-of-00001.parquet", "data/train-00000-of-00002-ab12.parquet",
      "data/train-00001-of-00002-cd34.parquet", "data/validation-00000-of-00001.parquet"};
  CHECK(chosen(shards) == Names{shards[2], shards[3]});
  CHECK(chosen(shards, "", Split::Validation) == Names{shards[4]});
  const Names folders{"train/a/test_cases.jsonl.zst", "train/b/1.jsonl.zst", "dev/1.jsonl.zst"};
  CHECK(chosen(folders) == Names{folders[0], folders[1]});
  CHECK(chosen(folders, "", Split::Validation) == Names{folders[2]});
  CHECK(chosen({"my_train1.csv", "my_train2.csv", "constraints.csv", "my_test.csv"}) ==
        Names{"my_train1.csv", "my_train2.csv"});
  CHECK(chosen({".gitattributes", "dataset_infos.json", "logo.png", "a.json", "b.json"}) ==
        Names{"a.json", "b.json"});
  testing::check_mentions(refusal({"a.json"}, "", Split::Validation), {"data.val_fraction"});
  testing::check_mentions(refusal({"loader.py"}), {"loader.py"});
}

TEST_CASE("subsets and formats are never mixed unasked, and each glob that is offered works") {
  for (const auto& [files, glob] :
       {std::pair<Names, std::string>{
            {"main/train-00000-of-00001.parquet", "other/train-00000-of-00001.parquet"},
            "main/train-*.parquet"},
        {{"data/train_sft-00000-of-00001.parquet", "data/train_gen-00000-of-00001.parquet"},
         "data/train_sft-*.parquet"},
        {{"train.jsonl.gz", "train.csv"}, "train*.jsonl.gz"},
        {{"en/train/0000.parquet", "fr/train/0000.parquet"}, "en/train/**/*.parquet"},
        {{"sample/a.parquet", "all/a.parquet"}, "sample/*.parquet"}}) {
    testing::check_mentions(refusal(files), {glob});
    CHECK(chosen(files, "/" + glob) == Names{files[0]});
  }
}

TEST_CASE("a glob names files or folders") {
  const Names files{".gitattributes", "README.md", "a.csv", "en/b.csv", "en/c/d.csv", "en/e.png"};
  CHECK(chosen(files, "/*.csv") == Names{"a.csv"});
  CHECK(chosen(files, "/**/*.csv") == Names{"a.csv", "en/b.csv", "en/c/d.csv"});
  CHECK(chosen(files, "/*") == Names{"a.csv", "en/b.csv", "en/c/d.csv"});
  CHECK(chosen(files, "/en/") == Names{"en/b.csv", "en/c/d.csv"});
  testing::check_mentions(refusal(files, "/fr"), {"fr", "en/b.csv"});
}

}  // namespace
}  // namespace trainer::hub
