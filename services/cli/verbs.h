// Each verb is in the file of its name. It adds its options to `command`, which comes with the
// rest of its help from the table in verbs.cc, and it fails by throwing.
#pragma once

#include "shared/base/command_line.h"

namespace larder::cli {

// Runs the verb that the first of `arguments` names.
void dispatch(base::Arguments arguments);

void serve(base::Command command, base::Arguments arguments);
void worker(base::Command command, base::Arguments arguments);  // in serve.cc
void run(base::Command command, base::Arguments arguments);
void chat(base::Command command, base::Arguments arguments);
void launch(base::Command command, base::Arguments arguments);
void status(base::Command command, base::Arguments arguments);
void swap_services(base::Command command, base::Arguments arguments);
void upgrade(base::Command command, base::Arguments arguments);  // in swap.cc
void drop_cache(base::Command command, base::Arguments arguments);
void hold(base::Command command, base::Arguments arguments);
void runner(base::Command command, base::Arguments arguments);
void pull(base::Command command, base::Arguments arguments);
void list_models(base::Command command, base::Arguments arguments);    // in list.cc
void list_loaded(base::Command command, base::Arguments arguments);    // in ps.cc
void remove_models(base::Command command, base::Arguments arguments);  // in rm.cc
void plan(base::Command command, base::Arguments arguments);
void doctor(base::Command command, base::Arguments arguments);
void mirror_model(base::Command command, base::Arguments arguments);
void convert(base::Command command, base::Arguments arguments);
void perplexity(base::Command command, base::Arguments arguments);
void bench(base::Command command, base::Arguments arguments);
void replay(base::Command command, base::Arguments arguments);

}  // namespace larder::cli
