#pragma once

#include "framework/data/text/chunks.h"
#include "tests/data/fixture.h"

namespace trainer::data {

struct RecordFilesFixture : DataFixture {
  RecordFilesFixture() { options.tokenizer = "bytes"; }

  /// The JSON Lines that the training files are read as.
  std::string lines() const {
    std::string all;
    for_each_chunk(options.path, options, [&](const Chunk& chunk) -> Commit {
      return [&all, text = chunk.text] { all += text; };
    });
    return all;
  }
  /// What training sees, with a newline after each record.
  std::string text() const { return open().tokenizer->decode(training_tokens()); }
  bool is_refused() const {
    try {
      lines();
      return false;
    } catch (const InputError&) {
      return true;
    }
  }
};

}  // namespace trainer::data
