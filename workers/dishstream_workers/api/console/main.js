import "./session.js";
import "./predict.js";
import "./feed.js";
import "./trends.js";
import "./dishes.js";
import "./review.js";
import "./terms.js";
import "./menus.js";
import "./sources.js";
import "./quarantines.js";
import "./versions.js";
import { getPageHash } from "./location.js";

function showPage() {
  const links = [...document.querySelectorAll("nav a")];
  const activeLink = links.find((link) => link.hash === getPageHash()) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === activeLink ? "page" : null;
    document.querySelector(`${link.hash}-page`).hidden = link !== activeLink;
  }
  document.dispatchEvent(new Event("pagechange"));
}

addEventListener("hashchange", showPage);
showPage();
