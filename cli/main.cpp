#include "cli/run.hpp"

int main(int argc, char** argv) { return keg::cli::run(argc, argv); }
