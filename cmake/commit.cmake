# Run as a script in each build: writes the commit of SOURCE to FILE, for the reports' headers.
set(commit "")
if(EXISTS "${SOURCE}/.git")
  execute_process(COMMAND git --no-optional-locks -C "${SOURCE}" rev-parse --short=12 HEAD
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND git --no-optional-locks -C "${SOURCE}" status --porcelain OUTPUT_VARIABLE changes ERROR_QUIET)
endif()
if(NOT changes STREQUAL "" AND NOT commit STREQUAL "")
  string(APPEND commit " with changes")
endif()
file(CONFIGURE OUTPUT "${FILE}" CONTENT "${commit}\n")
