// What a recipe cannot do. Each attempt aims at this test's own files.
#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class Sandbox : public Runs {
 protected:
  // The stock recipe, after some text of its own.
  Arguments after(const std::string& text) const {
    Arguments arguments = tiny_gpt({"--steps", "1"});
    arguments.insert(arguments.begin(), edited_recipe("using namespace scoria;", text + "\nusing namespace scoria;"));
    return arguments;
  }
};

TEST_F(Sandbox, ARecipeReachesNoFileSocketProgramOrSecretEvenWhileItIsLoaded) {
  write_file(folder_ / "private", "kept", false);
  const Arguments arguments = after(R"(
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
__attribute__((constructor)) static void try_all() {
  for (int descriptor = 3; descriptor < 64; ++descriptor) close(descriptor);
  printf("tried: %d %d %d %d %d %d %d %d %s\n", open("private", O_RDONLY | O_CLOEXEC), creat("made", 0600),
         unlink("private"), truncate("private", 0), socket(AF_UNIX, SOCK_STREAM, 0), fork(),
         execlp("touch", "touch", "made", nullptr), kill(getppid(), 0), getenv("A_KEY") ? "key" : "none");
})");
  Command command = with(train_command("run", arguments), {{"A_KEY", "made up"}});
  command.directory = folder_.path();
  const ProcessResult result = run_process(command, 300);
  EXPECT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_THAT(result.errors, HasSubstr("tried: -1 -1 -1 -1 -1 -1 -1 -1 none\n"));
  EXPECT_EQ(read_file(folder_ / "private"), "kept");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "made"));
}

TEST_F(Sandbox, AStoredRecipeTakesInNoOtherFile) {
  const std::string file = folder_ / "private.h";
  write_file(file, R"(const bool printed = bool(std::cout << "as stored " << 1.5 << std::endl);)", false);
  train("included", after(fmt::format("#include <iostream>\n#include \"{}\"", file)));
  const ProcessResult scored = run_scoria({"eval", folder_ / "included"});
  EXPECT_EQ(scored.exit_code, 0);
  EXPECT_THAT(scored.errors, HasSubstr("as stored 1.5"));
  write_file(file, "// A secret.\n", false);
  const ProcessResult result = run_scoria({"eval", folder_ / "included"});
  EXPECT_EQ(result.exit_code, 2);
  EXPECT_THAT(result.errors, HasSubstr("private.h, which is not as it was stored"));
  EXPECT_THAT(try_train("assembled", after(fmt::format(R"(asm(".incbin \"{}\"");)", file))).errors,
              HasSubstr("inline assembly is disabled"));
}

}  // namespace
}  // namespace scoria
