#include "framework/data/options.h"

namespace trainer::data {

void Options::declare(config::Section section) {
  section.add("path", path, "Training data: a file, a folder, a glob, or a list of those");
  section.add("val_path", val_path, "Validation data, named in the same ways");
  section
      .add("val_fraction", val_fraction,
           "Share of the tokens cut from the end of data.path for validation, if there is no "
           "data.val_path")
      .at_least(0)
      .below(1);
  section.choice("format", format, {"auto", "text", "bin"},
                 "How to read the files; auto takes *.bin as tokens and the rest as text");
  section.add("tokenizer", tokenizer, "For text: auto (the model's), bytes or chars");
  section.add("seq_len", seq_len, "Tokens in one sample; auto lets the model choose")
      .automatic()
      .at_least(1)
      .at_most(1 << 30);
  section.add("shuffle", shuffle, "Visit the samples in a new order each epoch");
}

}  // namespace trainer::data
