#include "cli/commands.h"

namespace scoria::cli {

std::vector<CommandEntry> all_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"prepare", "Turn text into a tokenizer and a token corpus", prepare_command()});
  commands.push_back({"tokenize", "Print a file's token ids", tokenize_command()});
  commands.push_back({"train", "Train a recipe or a job file, on one device or many", train_command()});
  commands.push_back({"finetune", "Fine-tune a published model on conversations or text", finetune_command()});
  commands.push_back({"plan", "Show the memory and work that training would take", plan_command()});
  commands.push_back({"eval", "Score a model on text, or on multiple-choice questions", eval_command()});
  commands.push_back({"sample", "Continue a text with a model, or have it answer", sample_command()});
  commands.push_back({"export", "Write a run's weights and tokenizer for other tools", export_command()});
  commands.push_back({"research", "Try edits to a recipe, and keep only real gains", nullptr, research_commands()});
  commands.push_back({"rec", "Train and score recommendation models", nullptr, rec_commands()});
  commands.push_back({"doctor", "Prove this machine's GPUs healthy, or say what is wrong", doctor_command()});
  commands.push_back({"bench", "Benchmark this machine, and compare runs", nullptr, bench_commands()});
  commands.push_back({"jobs", "Share out the GPUs among commands", nullptr, jobs_commands()});
  commands.push_back({"validate", "Prove that every parallel layout trains as one device does", validate_command()});
  commands.push_back({"example", "Print a stock recipe, job file or suite, to start from", example_command()});
  commands.push_back({"completion", "Print the script that completes commands in a shell", completion_command()});
  commands.push_back({"kit", "", nullptr, kit_commands()});
  commands.push_back({"complete", "", complete_command()});
  commands.push_back({"record", "", record_command()});
  commands.push_back({"trial", "", trial_command()});
  commands.push_back({"check", "", check_command()});
  commands.push_back({"machine", "", machine_command()});
  commands.push_back({"probe", "", probe_command()});
  return commands;
}

}  // namespace scoria::cli
