// The URL fragment, which has the form `#page?parameters`, so that every view can be linked to.

export const getPageHash = () => location.hash.split("?")[0];

export const getPageParameters = () => new URLSearchParams(location.hash.slice(getPageHash().length));
