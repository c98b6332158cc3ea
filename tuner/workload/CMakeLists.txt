# Apart from attune_tuner, which has the rest of this folder, so that the benchmarks can read CSV too.
attune_component(attune_text_file SOURCES csv.cpp text_file.cpp HIDES attune_text attune_libcsv)
