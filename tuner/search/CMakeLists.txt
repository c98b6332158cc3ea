attune_component(attune_search
  SOURCES campaign.cpp cover.cpp history.cpp job.cpp knobs.cpp ladders.cpp order.cpp search.cpp surrogate.cpp
          trials.cpp
  USES attune_runtime attune_text)
