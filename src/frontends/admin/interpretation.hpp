#pragma once

#include "frontends/admin/selected_limit.hpp"
#include "server/refusal_sync.hpp"

namespace penstock::server::admin {

// What explain found for one set of attributes. A bare value has one for each attribute that it could belong
// to.
struct Interpretation {
  AdminRequest request;
  std::vector<const SelectedLimit*> limits{};
  std::vector<std::string> notes{};
  std::vector<std::string>
      partly_given{};  // Those of the notes that name a limit which needs a further attribute.
  std::vector<policy::LiveTable::Entry> blocks{};
  std::vector<engine::RecentRefusal> refusals{};

  // Fills in `refusals`, and notes if some may be missing.
  void find_refusals(const RefusalSync& sync);

  // Whether these attributes have use, a block, a live override or a recent refusal. The limits' jobs must be
  // done.
  [[nodiscard]] bool is_known() const;

  [[nodiscard]] boost::json::object to_answer(const policy::PolicySet& set) const;

 private:
  // A global limit's use is everybody's, so it says nothing of a subject.
  [[nodiscard]] bool is_own(const SelectedLimit& item) const {
    return item.subject != "global" || request.subject == "global";
  }
  [[nodiscard]] bool has_own_use() const;
};

}  // namespace penstock::server::admin
