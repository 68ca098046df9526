#include "support/stored.h"

namespace scoria {

const std::string Stored::kSizes =
    " --data corpus --steps 4 --seq-len 16 --batch-size 2 --eval-tokens 64 --precision fp32";
const std::string Stored::kRecModel =
    " -m table/config.yaml --precision fp32 -o runner.model=rec_model.cpp hyper_parameters.sparse_feature_dim=2 "
    "hyper_parameters.fc_sizes=4 runner.model_save_path=rec runner.infer_load_path=rec runner.train_batch_size=16";

void Stored::SetUp() {
  std::filesystem::copy(source_directory() / "tests/formats/1", folder_.path(),
                        std::filesystem::copy_options::recursive);
  make_directories(folder_ / "workspace");
  const Command unpack{{"tar", "--no-same-owner", "-C", folder_ / "workspace", "-xzf", folder_ / "workspace.tar.gz"}};
  ASSERT_TRUE(run_process(unpack, 60).succeeded());
}

Command Stored::scoria(const std::string& words) const {
  Command command = scoria_command(split(words, ' '));
  command.directory = folder_.path();
  return command;
}

std::string Stored::refusal(const std::string& words) const {
  const ProcessResult result = run_process(scoria(words), 300);
  EXPECT_EQ(result.exit_code, 2) << words << ": " << result.errors;
  return result.errors;
}

void Stored::edit(const Path& file, const std::string& from, const std::string& to) const {
  const std::string text = read_file(folder_ / file);
  EXPECT_THAT(text, testing::HasSubstr(from));
  write_file(folder_ / file, replace_all(text, from, to), false);
}

}  // namespace scoria
