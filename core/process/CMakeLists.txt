# For the tools. libattune starts no process, and does not link this.
attune_component(attune_process SOURCES child.cpp main_support.cpp USES attune_text)
